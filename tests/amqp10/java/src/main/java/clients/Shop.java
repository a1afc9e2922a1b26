package clients;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.concurrent.CompletableFuture;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbitmq.client.RabbitAmqpTemplate;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

/** Spring's template and listeners, on RabbitMQ's AMQP 1.0 client. */
@Component
class Shop {
  private final CompletableFuture<String> heard = new CompletableFuture<>();
  private final RabbitAmqpTemplate template;

  Shop(RabbitAmqpTemplate template) {
    this.template = template;
  }

  @Bean
  static Declarables topology() {
    var exchange = new TopicExchange("spring.shop");
    var orders =
        QueueBuilder.durable("spring.orders")
            .quorum()
            .deadLetterExchange("")
            .deadLetterRoutingKey("spring.refused")
            .build();
    return new Declarables(
        exchange,
        orders,
        BindingBuilder.bind(orders).to(exchange).with("order.*"),
        QueueBuilder.durable("spring.refused").build(),
        QueueBuilder.durable("spring.prices").build());
  }

  @RabbitListener(queues = "spring.orders")
  void take(String order) {
    if (order.equals("piano")) {
      throw new AmqpRejectAndDontRequeueException("too heavy");
    }
    heard.complete(order);
  }

  @RabbitListener(queues = "spring.prices")
  String quote(String item) {
    return item + " costs 3";
  }

  void show() throws Exception {
    print("accepted", template.convertAndSend("spring.shop", "order.new", "teapot"));
    print("heard", heard);
    template.convertAndSend("spring.shop", "order.new", "piano");
    print("dead letter", template.receiveAndConvert("spring.refused"));
    print("reply", template.convertSendAndReceive("spring.prices", "tea"));
  }

  private static void print(String step, CompletableFuture<?> result) throws Exception {
    System.out.println("spring, " + step + ": " + result.get(30, SECONDS));
  }
}
