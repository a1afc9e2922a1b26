import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Map;
import java.util.Set;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.testcontainers.containers.Container;
import org.testcontainers.containers.RabbitMQContainer.SslVerification;
import org.testcontainers.dockerclient.EnvironmentAndSystemPropertyClientProviderStrategy;
import org.testcontainers.rabbitmq.RabbitMQContainer;
import org.testcontainers.utility.DockerImageName;
import org.testcontainers.utility.MountableFile;

/** Takes an image and a folder of files, and prints what each way of using the module gave. */
public class WithTestcontainers {
    public static void main(String[] arguments) throws Exception {
        // Fail here if DOCKER_HOST does not answer, or Testcontainers would look for another engine.
        new EnvironmentAndSystemPropertyClientProviderStrategy().getDockerClient().infoCmd().exec();
        DockerImageName image = DockerImageName.parse(arguments[0]).asCompatibleSubstituteFor("rabbitmq");
        Path files = Path.of(arguments[1]);
        withDefaults(image, files);
        withDeclarationsAndTls(image, files);
    }

    static void withDefaults(DockerImageName image, Path files) throws Exception {
        try (var broker = new RabbitMQContainer(image).withRabbitMQConfig(file(files, "rabbitmq.conf"))) {
            broker.start();
            ConnectionFactory factory = new ConnectionFactory();
            factory.setUri(broker.getAmqpUrl());
            try (Connection connection = factory.newConnection()) {
                Channel channel = connection.createChannel();
                channel.queueDeclare("q", true, false, false, null);
                System.out.println("channel_max " + connection.getChannelMax());
                System.out.println(roundTrip(channel, "", "q"));
            }
            System.out.print(rabbitmqctl(broker, "list_queues"));
        }
    }

    /** Only the older class has these methods. */
    @SuppressWarnings("deprecation")
    static void withDeclarationsAndTls(DockerImageName image, Path files) throws Exception {
        try (var broker = new org.testcontainers.containers.RabbitMQContainer(image)) {
            broker.withSSL(file(files, "key.pem"), file(files, "cert.pem"), file(files, "ca.pem"),
                    SslVerification.VERIFY_NONE, false)
                .withPluginsEnabled("rabbitmq_shovel")
                .withVhost("shop")
                .withVhostLimit("shop", "max-queues", 5)
                .withUser("ann", "secret", Set.of("management"))
                .withPermission("shop", "ann", ".*", ".*", ".*")
                .withExchange("shop", "x", "fanout")
                .withQueue("shop", "q", false, true, Map.of("x-max-length", 9))
                .withBinding("shop", "x", "q")
                .withPolicy("shop", "ttl", "^q", Map.of("message-ttl", 60000))
                .start();
            ConnectionFactory factory = new ConnectionFactory();
            factory.useSslProtocol(trusting(files.resolve("ca.pem")));
            factory.setHost(broker.getHost());
            factory.setPort(broker.getAmqpsPort());
            factory.setVirtualHost("shop");
            factory.setUsername("ann");
            factory.setPassword("secret");
            try (Connection connection = factory.newConnection()) {
                System.out.println(roundTrip(connection.createChannel(), "x", "q"));
            }
            System.out.print(rabbitmqctl(broker, "list_queues", "-p", "shop", "name", "policy"));
            System.out.print(rabbitmqctl(broker, "list_vhost_limits", "-p", "shop"));
        }
    }

    static String roundTrip(Channel channel, String exchange, String queue) throws Exception {
        channel.confirmSelect();
        channel.basicPublish(exchange, queue, null, "hello".getBytes());
        channel.waitForConfirmsOrDie();
        return new String(channel.basicGet(queue, true).getBody());
    }

    static String rabbitmqctl(Container<?> broker, String... words) throws Exception {
        var result = broker.execInContainer("sh", "-c", "rabbitmqctl -s " + String.join(" ", words));
        return result.getStdout() + result.getStderr();
    }

    static MountableFile file(Path files, String name) {
        return MountableFile.forHostPath(files.resolve(name), 0644);
    }

    static SSLContext trusting(Path authority) throws Exception {
        KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null);
        try (InputStream pem = Files.newInputStream(authority)) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }
}
