spring:
  main.banner-mode: "off"
  amqp.rabbitmq.address: ${AMQP_URL}

logging.level.root: warn
