package clients;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.net.URI;
import java.util.Arrays;
import java.util.Objects;
import java.util.Random;
import java.util.StringJoiner;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.amqp.core.Queue;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** Qpid JMS, which knows nothing of RabbitMQ but the form of an address. */
@Component
class Jms {
  @Value("${AMQP_URL}")
  private URI url;

  private Session session;
  private MessageProducer producer;
  private MessageConsumer consumer;

  @Bean
  static Queue jmsQueue() {
    return new Queue("jms");
  }

  void show() throws JMSException {
    var factory = new JmsConnectionFactory("amqp://" + url.getHost() + ":" + url.getPort());
    var login = url.getUserInfo().split(":");
    try (var connection = factory.createConnection(login[0], login[1])) {
      connection.start();
      session = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
      var queue = session.createQueue("/queues/jms");
      producer = session.createProducer(queue);
      consumer = session.createConsumer(queue);
      text();
      bytes("bytes", 3);
      bytes("large", 5 << 20);
      map();
      recover();
      reply();
      consumer.close();
      print("left", session.createConsumer(queue).receiveNoWait());
      transact(connection);
    }
  }

  private void text() throws JMSException {
    var sent = session.createTextMessage("两杯茶");
    sent.setJMSType("order");
    sent.setJMSCorrelationID("table-7");
    sent.setIntProperty("cups", 2);
    sent.setBooleanProperty("paid", true);
    producer.setPriority(7);
    var got = roundTrip(sent);
    print("text", got.getBody(String.class));
    print("properties", got.getObjectProperty("cups"), got.getObjectProperty("paid"));
    print("headers", got.getJMSType(), got.getJMSCorrelationID(), got.getJMSPriority());
    print("same id", got.getJMSMessageID().equals(sent.getJMSMessageID()));
  }

  private void bytes(String step, int size) throws JMSException {
    var body = new byte[size];
    new Random(1).nextBytes(body);
    var sent = session.createBytesMessage();
    sent.writeBytes(body);
    sent.setDoubleProperty("weight", 1.5);
    var got = (BytesMessage) roundTrip(sent);
    var state = Arrays.equals(body, got.getBody(byte[].class)) ? "intact" : "changed";
    print(step, got.getBodyLength(), state, got.getObjectProperty("weight"));
  }

  private void map() throws JMSException {
    var sent = session.createMapMessage();
    sent.setString("item", "teapot");
    sent.setLong("serial", 1L << 40);
    sent.setStringProperty("shop", "north");
    var got = (MapMessage) roundTrip(sent);
    print("map", got.getObject("item"), got.getObject("serial"), got.getObjectProperty("shop"));
  }

  private void recover() throws JMSException {
    producer.send(session.createTextMessage("again"));
    print("redelivered at first", next(consumer).getJMSRedelivered());
    session.recover();
    var got = next(consumer);
    print("recovered", got.getBody(String.class), got.getJMSRedelivered());
    got.acknowledge();
  }

  private void reply() throws JMSException {
    var replies = session.createTemporaryQueue();
    try (var asker = session.createConsumer(replies)) {
      var request = session.createTextMessage("ping");
      request.setJMSReplyTo(replies);
      var replyTo = roundTrip(request).getJMSReplyTo();
      session.createProducer(null).send(replyTo, session.createTextMessage("pong"));
      var got = next(asker);
      print("reply", got.getBody(String.class));
      got.acknowledge();
    }
    replies.delete();
  }

  private static void transact(Connection connection) {
    try {
      connection.createSession(Session.SESSION_TRANSACTED);
      print("transaction", "begun");
    } catch (JMSException refusal) {
      print("transaction", refusal.getMessage().replaceFirst(".*\\[", "refused ["));
    }
  }

  private Message roundTrip(Message sent) throws JMSException {
    producer.send(sent);
    var got = next(consumer);
    got.acknowledge();
    return got;
  }

  private static Message next(MessageConsumer from) throws JMSException {
    return Objects.requireNonNull(from.receive(30_000), "nothing came");
  }

  private static void print(String step, Object... values) {
    var line = new StringJoiner(", ", "jms, " + step + ": ", "");
    Arrays.stream(values).forEach(value -> line.add(String.valueOf(value)));
    System.out.println(line);
  }
}
