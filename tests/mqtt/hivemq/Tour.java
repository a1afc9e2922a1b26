import static com.hivemq.client.mqtt.MqttGlobalPublishFilter.ALL;
import static com.hivemq.client.mqtt.datatypes.MqttQos.AT_LEAST_ONCE;
import static com.hivemq.client.mqtt.datatypes.MqttQos.EXACTLY_ONCE;
import static com.hivemq.client.mqtt.mqtt5.message.disconnect.Mqtt5DisconnectReasonCode.DISCONNECT_WITH_WILL_MESSAGE;

import com.hivemq.client.mqtt.MqttClient;
import com.hivemq.client.mqtt.MqttClientBuilder;
import com.hivemq.client.mqtt.mqtt5.Mqtt5BlockingClient;
import java.util.List;

public class Tour {
  static final byte[] PASSWORD = "guest".getBytes();
  static int port;

  static MqttClientBuilder builder(String id) {
    return MqttClient.builder().identifier(id).serverHost("127.0.0.1").serverPort(port);
  }

  static Mqtt5BlockingClient client(String id) {
    return builder(id).useMqttVersion5()
        .simpleAuth().username("guest").password(PASSWORD).applySimpleAuth()
        .buildBlocking();
  }

  static void resume(Mqtt5BlockingClient client) {
    var answer = client.connectWith().cleanStart(false).sessionExpiryInterval(60)
        .restrictions().receiveMaximum(1).topicAliasMaximum(4).applyRestrictions()
        .send();
    System.out.println("present: " + answer.isSessionPresent());
  }

  public static void main(String[] arguments) throws InterruptedException {
    port = Integer.parseInt(arguments[0]);
    var reader = client("reader");
    resume(reader);
    reader.subscribeWith().topicFilter("orders/#").qos(EXACTLY_ONCE).send();
    reader.disconnect();

    var writer = client("writer");
    writer.connectWith()
        .willPublish().topic("orders/end").payload("gone".getBytes()).qos(AT_LEAST_ONCE)
        .retain(true).applyWillPublish()
        .send();
    for (var qos : List.of(AT_LEAST_ONCE, EXACTLY_ONCE)) {
      writer.publishWith().topic("orders/1").qos(qos).contentType("text/plain")
          .responseTopic("replies")
          .userProperties().add("a", "1").add("a", "2").applyUserProperties()
          .send();
    }

    var inbox = reader.publishes(ALL);
    resume(reader);
    for (int count = 0; count < 2; count++) {
      var got = inbox.receive();
      System.out.printf("%s %s %s %s %s%n", got.getTopic(), got.getQos(),
          got.getContentType().get(), got.getResponseTopic().get(), got.getUserProperties());
    }
    writer.disconnectWith().reasonCode(DISCONNECT_WITH_WILL_MESSAGE).send();
    System.out.println("will: " + new String(inbox.receive().getPayloadAsBytes()));

    var older = builder("older").useMqttVersion3()
        .simpleAuth().username("guest").password(PASSWORD).applySimpleAuth()
        .buildBlocking();
    var olderInbox = older.publishes(ALL);
    older.connect();
    older.subscribeWith().topicFilter("orders/+").send();
    var last = olderInbox.receive();
    System.out.printf("3.1.1 retained: %s %s%n", new String(last.getPayloadAsBytes()), last.isRetain());
    System.exit(0);
  }
}
