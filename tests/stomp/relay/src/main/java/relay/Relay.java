package relay;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.event.EventListener;
import org.springframework.messaging.simp.broker.BrokerAvailabilityEvent;
import org.springframework.messaging.handler.annotation.MessageMapping;
import org.springframework.messaging.handler.annotation.SendTo;
import org.springframework.messaging.simp.annotation.SendToUser;
import org.springframework.messaging.simp.config.MessageBrokerRegistry;
import org.springframework.stereotype.Controller;
import org.springframework.web.socket.config.annotation.EnableWebSocketMessageBroker;
import org.springframework.web.socket.config.annotation.StompEndpointRegistry;
import org.springframework.web.socket.config.annotation.WebSocketMessageBrokerConfigurer;

/** A chat server whose subscriptions are all at the broker. */
@Controller
@SpringBootApplication
@EnableWebSocketMessageBroker
public class Relay implements WebSocketMessageBrokerConfigurer {
  public static void main(String[] arguments) {
    SpringApplication.run(Relay.class, arguments);
  }

  @Override
  public void registerStompEndpoints(StompEndpointRegistry registry) {
    registry.addEndpoint("/chat");
  }

  @Override
  public void configureMessageBroker(MessageBrokerRegistry registry) {
    registry.setApplicationDestinationPrefixes("/app");
    registry
        .enableStompBrokerRelay("/topic", "/queue")
        .setRelayPort(Integer.getInteger("stomp.port"));
  }

  @EventListener
  void report(BrokerAvailabilityEvent event) {
    System.out.println("available: " + event.isBrokerAvailable());
  }

  @MessageMapping("/say")
  @SendTo("/topic/room")
  String say(String text) {
    return "all: " + text;
  }

  @MessageMapping("/whisper")
  @SendToUser("/queue/private")
  String whisper(String text) {
    return "you: " + text;
  }
}
