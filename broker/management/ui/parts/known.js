// The arguments that forms offer, in the shape that the table editor takes.

const mapEntries = (object, change) => Object.fromEntries(Object.entries(object).map(change));

const LIMITS = {
  "x-message-ttl": ["number", "Expire messages after this many ms"],
  "x-expires": ["number", "Delete the queue once unused for this many ms"],
  "x-max-length": ["number", "The most ready messages to hold"],
  "x-max-length-bytes": ["number", "The most bytes of bodies to hold"],
  "x-overflow": [["drop-head", "reject-publish", "reject-publish-dlx"], "What to do when full"],
};

const DELAYED_RETRY = {
  "x-delayed-retry-type": [
    ["all", "failed", "returned", "disabled"],
    "Which requeues wait, on a quorum queue: failed is by reject, and returned by nack",
  ],
  "x-delayed-retry-min": ["number", "Wait this many ms for each failure so far"],
  "x-delayed-retry-max": ["number", "The longest wait, in ms"],
};

const BY_ARGUMENT_OR_POLICY = {
  Limits: LIMITS,
  "Dead letters": {
    "x-dead-letter-exchange": [
      "text",
      "Gets rejected and expired messages; empty is the default exchange",
    ],
    "x-dead-letter-routing-key": ["text", "Replaces a dead letter’s routing key"],
    "x-dead-letter-strategy": [["at-most-once", "at-least-once"], "For quorum queues"],
  },
  Retries: {
    "x-retry-delay": ["number", "A requeued message comes back after this many ms"],
    "x-retry-multiplier": ["number", "Multiplies the delay after each failure"],
    "x-retry-max-delay": ["number", "The longest delay, in ms"],
    "x-delivery-limit": [
      "number",
      "Dead-letter after this many returns, or -1 for never; a classic queue needs a retry delay",
    ],
    "x-consumer-timeout": ["number", "How many ms a consumer has to acknowledge"],
  },
  "Delayed retry": DELAYED_RETRY,
  "De-duplication": {
    "x-message-deduplication": ["boolean", "Drop repeats, by x-deduplication-header or message id"],
    "x-cache-ttl": ["number", "Remember a key for this many ms"],
    "x-cache-size": ["number", "The most keys to remember"],
  },
  History: {
    "x-history-age": ["text", "Keep what happens, and messages that leave, for this long: 24h"],
    "x-history-bytes": ["number", "The most bytes that the history may take"],
  },
  Streams: {
    "x-max-age": ["text", "How long to keep messages, such as 7D or 12h"],
  },
};

const ROUTING = { "alternate-exchange": ["text", "Gets what matches no binding"] };

export const QUEUE_TYPES = ["classic", "quorum", "stream"];
export const QUEUE_ARGUMENTS = {
  ...BY_ARGUMENT_OR_POLICY,
  Delivery: {
    "x-max-priority": ["number", "The highest priority, up to 255"],
    "x-single-active-consumer": ["boolean", "Deliver to one consumer at a time"],
  },
};

const ROUTERS = [
  "direct",
  "topic",
  "fanout",
  "headers",
  "x-consistent-hash",
  "x-modulus-hash",
  "x-random",
  "x-local-random",
];
export const EXCHANGE_TYPES = [...ROUTERS, "x-delayed-message", "x-recent-history"];
export const EXCHANGE_ARGUMENTS = {
  Routing: ROUTING,
  "Delayed messages": { "x-delayed-type": [ROUTERS, "How messages are routed once due"] },
  "Recent history": {
    "x-recent-history-length": ["number", "How many messages a new binding gets; 20 by default"],
  },
  "Consistent hash": {
    "hash-header": ["text", "Hash this header, not the routing key"],
    "hash-property": [["message_id", "correlation_id", "timestamp"], "Hash this property instead"],
  },
};

export const BINDING_ARGUMENTS = {
  "Headers exchanges": {
    "x-match": [["all", "any", "all-with-x", "any-with-x"], "How many of the headers must match"],
  },
};

const asPolicyKeys = (entries) =>
  mapEntries(entries, ([name, spec]) => [name.replace(/^x-/, ""), spec]);
export const POLICY_KEYS = {
  ...mapEntries(BY_ARGUMENT_OR_POLICY, ([group, entries]) => [group, asPolicyKeys(entries)]),
  Exchanges: ROUTING,
  Federation: {
    "federation-upstream": ["text", "The upstream that exchanges or queues pull from"],
    "federation-upstream-set": ["text", "Or a set of upstreams, such as all"],
  },
};
export const OPERATOR_POLICY_KEYS = {
  Limits: asPolicyKeys({
    ...LIMITS,
    "x-delivery-limit": BY_ARGUMENT_OR_POLICY.Retries["x-delivery-limit"],
  }),
  "Delayed retry": asPolicyKeys(DELAYED_RETRY),
};

export const HEADERS = {
  Headers: {
    "x-delay": ["number", "A delayed exchange holds the message for this many ms"],
    "x-deduplication-header": ["lines", "The key for a queue that drops repeats"],
    "x-recent-history-no-store": ["boolean", "Keep it out of an exchange’s history"],
    "x-stream-filter-value": ["lines", "What a stream’s consumers can filter by"],
  },
};

export const PROPERTIES = {
  Properties: {
    content_type: ["text", "Such as application/json"],
    content_encoding: ["text", "Such as gzip"],
    message_id: ["text", "Identifies the message"],
    correlation_id: ["text", "Ties a reply to its request"],
    reply_to: ["text", "The queue for a reply"],
    expiration: ["text", "Expire after this many ms"],
    priority: ["number", "0 to 255"],
    timestamp: ["number", "Seconds since 1970"],
    type: ["text", "What kind of message it is"],
    app_id: ["text", "The sending application"],
  },
};
