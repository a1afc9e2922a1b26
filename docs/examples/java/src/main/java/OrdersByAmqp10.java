import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.amqp.Connection;
import com.rabbitmq.client.amqp.Consumer;
import com.rabbitmq.client.amqp.Environment;
import com.rabbitmq.client.amqp.Management;
import com.rabbitmq.client.amqp.Publisher;
import com.rabbitmq.client.amqp.impl.AmqpEnvironmentBuilder;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;

/** Orders: a quorum queue over AMQP 1.0, with an outcome for each message in both directions. */
public class OrdersByAmqp10 {
  static final List<String> ORDERS = List.of("teapot", "cups");

  public static void main(String[] args) throws Exception {
    String url = System.getenv().getOrDefault("AMQP_URL", "amqp://guest:guest@localhost/%2F");

    try (Environment environment = new AmqpEnvironmentBuilder().build();
        Connection connection = environment.connectionBuilder().uri(url).build()) {
      Management management = connection.management();
      management.exchange("shop").declare();
      management.queue("shop.orders").type(Management.QueueType.QUORUM).declare();
      var binding = management.binding().sourceExchange("shop").destinationQueue("shop.orders");
      binding.key("order").bind();

      Publisher publisher = connection.publisherBuilder().exchange("shop").key("order").build();
      for (String order : ORDERS) {
        var outcome = new CompletableFuture<Publisher.Context>();
        publisher.publish(publisher.message(order.getBytes(UTF_8)), outcome::complete);
        if (outcome.get().status() == Publisher.Status.ACCEPTED) {
          System.out.println("accepted: " + order);
        }
      }

      var awaited = new CountDownLatch(ORDERS.size());
      Consumer.MessageHandler clerk =
          (delivery, message) -> {
            System.out.println("received: " + new String(message.body(), UTF_8));
            delivery.accept();
            awaited.countDown();
          };
      Consumer consumer =
          connection.consumerBuilder().queue("shop.orders").messageHandler(clerk).build();
      awaited.await();
      consumer.close();

      System.out.println("left: " + management.queueInfo("shop.orders").messageCount());
      management.queueDelete("shop.orders");
      management.exchangeDelete("shop");
    }
  }
}
