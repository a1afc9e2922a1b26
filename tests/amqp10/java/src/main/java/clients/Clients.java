package clients;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/** Runs both clients in one JVM. Spring comes first, as JMS cannot declare its queues. */
@SpringBootApplication
public class Clients {
  public static void main(String[] arguments) throws Exception {
    try (var context = SpringApplication.run(Clients.class, arguments)) {
      context.getBean(Shop.class).show();
      context.getBean(Jms.class).show();
    }
  }
}
