// A load generator cheap enough that the broker, not the client, is what gets measured.
// It checks every delivery: each message must arrive once in each queue that it was meant for,
// in order, with its body and properties intact. It prints one line of JSON.
//
//   -P port   -n messages   -s body bytes (16 to 100000)   -Q queue name prefix
//   -B pid    also report the CPU time that this process uses while messages flow
//   -T        TLS   -U user, whose password is its name   -V virtual host
//
// Messages
//   -d        durable queues and persistent messages
//   -r        quorum queues (implies -d)
//   -p        realistic properties, different for every message
//   -e MS     an expiration
// Routing, by default straight to one queue
//   -f N      a fanout exchange to N queues
//   -t N      a topic exchange, with N distinct routing keys
//   -h        a headers exchange (implies -p)
//   -b N      bindings on that topic or headers exchange that match nothing
//   -q N      round-robin over N queues
//   -k N      N publishers and N consumers, each a connection, over N queues
//   -x        a queue with a TTL, a dead-letter exchange and priorities, which the messages use
//   -o N      a copy of every Nth message goes to the queue PREFIX.old, which must exist
// Flow
//   -c N      publisher confirms, at most N outstanding
//   -a N      an ack for every single message, with prefetch N
//   -u N      each ack waits for N more deliveries
//   -C N      consumers on each queue
//   -w N      at most N messages published and not yet consumed, for each publisher
//   -R N      N messages a second; report how long after it was due each one arrived
//   -m fill   only publish; every mode keeps its queues
//   -m drain  only consume
//   -m hold   consume without acking, report, and read a line from stdin; then requeue everything,
//             with basic.nack if the line is "nack" and else by closing the connection
#include "amqp.h"

#include <sys/prctl.h>

enum { PRIORITIES = 5, ATTEMPTS = 5, MAX_PROPERTIES = 256 };

// A publisher, its consumer, and the queues between them.
typedef struct {
    long first_queue, published, sent, confirmed, consumed;
    uint8_t *is_confirmed;  // By confirm tag.
    long *arrived;          // Deliveries so far in each run of messages that must keep its order.
    struct { long queue, tag; size_t size; uint8_t properties[MAX_PROPERTIES]; } delivery;
    Link producer, consumer;
} Pair;

static long total = 100000, body_size = 16, window = 20000, pair_count = 1, consumers = 1;
static long durable, quorum, rich, fanout, topic_keys, by_headers, idle_bindings, spread, featured;
static long old_every, confirms, prefetch, ack_lag, publishing = 1, consuming = 1, holding;
static long queues, copies, stripes, quota;  // Of each pair.
static const char *prefix, *exchange = "", *expiration;
static char **queue_names, *old_queue;
static long rate;
static uint64_t started, lag_reached_at, *delays;
static Pair *pairs;

#define FORMAT(...) ({ char *s; if (asprintf(&s, __VA_ARGS__) < 0) fail("out of memory"); s; })

static void text_entry(Buffer *b, const char *key, const char *value) {
    text(b, key); number(b, 'S', 1); number(b, strlen(value), 4); raw(b, value, strlen(value));
}
static void number_entry(Buffer *b, const char *key, long value) {
    text(b, key); number(b, 'I', 1); number(b, value, 4);
}
static void properties(Buffer *b, long sequence) {
    char unique[] = "00000000-0000-4000-8000-000000000000";
    number(b, 0x1000 | (rich ? 0xA4C0 : 0) | (featured ? 0x0800 : 0) | (expiration ? 0x0100 : 0), 2);
    if (rich) {
        for (int i = 0; i < 12; i++) unique[35 - i] = "0123456789abcdef"[sequence >> 4 * i & 15];
        text(b, "application/json");
        size_t headers = open_sized(b);
        // RabbitMQ delivers headers sorted by name, so they are sent that way.
        number_entry(b, "attempt", sequence % ATTEMPTS); text_entry(b, "trace-id", unique);
        close_sized(b, headers);
    }
    number(b, 1 + durable, 1);
    if (featured) number(b, sequence % PRIORITIES, 1);
    if (rich) text(b, unique);
    if (expiration) text(b, expiration);
    if (rich) { text(b, unique); number(b, 1700000000 + sequence, 8); }
}

// Setting up

static void bind_queue(Link *l, const char *queue, const char *key, const Buffer *arguments) {
    CALL(l, QUEUE_BIND, "2sss1t", 0, S(queue), S(exchange), S(key), 0, S(arguments));
}
static void bind_all(Link *l, const char *queue) {
    static Buffer match;
    if (!by_headers) bind_queue(l, queue, "orders.*.#", &match);
    for (int i = 0; topic_keys && i < idle_bindings; i++)
        bind_queue(l, queue, FORMAT(i % 2 ? "audit.%d.*" : "*.zone%d.#", i), &match);
    for (int i = 0; by_headers && i < ATTEMPTS + idle_bindings; i++) {
        match.end = 0;
        text_entry(&match, "x-match", "all"); number_entry(&match, "attempt", i % ATTEMPTS);
        if (i >= ATTEMPTS) text_entry(&match, "region", FORMAT("zone%d", i));
        bind_queue(l, queue, "", &match);
    }
}
static void open_producer(Pair *p) {
    static Buffer arguments;
    Link *l = &p->producer;
    dial(l);
    if (quorum && !arguments.end) text_entry(&arguments, "x-queue-type", "quorum");
    if (featured && !arguments.end) {
        number_entry(&arguments, "x-message-ttl", 600000);
        text_entry(&arguments, "x-dead-letter-exchange", "amq.fanout");
        number_entry(&arguments, "x-max-priority", PRIORITIES);
    }
    if (fanout || topic_keys || by_headers) {
        const char *type = fanout ? "fanout" : topic_keys ? "topic" : "headers";
        exchange = FORMAT("%s.x", prefix);
        CALL(l, EXCHANGE_DECLARE, "2ss14", 0, S(exchange), S(type), 4 /* auto-delete */, 0);
    }
    for (long i = p->first_queue; i < p->first_queue + queues; i++) {
        queue_names[i] = FORMAT("%s.%ld", prefix, i);
        CALL(l, QUEUE_DECLARE, "2s1t", 0, S(queue_names[i]), durable ? DURABLE : 0, S(&arguments));
        if (*exchange) bind_all(l, queue_names[i]);
    }
    if (confirms) CALL(l, CONFIRM_SELECT, "1", 0);
}
// A consumer's tag is a number, and that modulo `queues` is its queue.
static void open_consumer(Pair *p) {
    Link *l = &p->consumer;
    long flags = (prefetch || holding ? 0 : NO_ACK) | (publishing ? 0 : NO_WAIT);
    dial(l);
    if (prefetch) CALL(l, BASIC_QOS, "421", 0, prefetch, 0);
    for (long i = 0; consuming && i < queues * consumers; i++) {
        const char *queue = queue_names[p->first_queue + i % queues];
        SEND(l, BASIC_CONSUME, "2ss14", 0, S(queue), S(FORMAT("%ld", i)), flags, 0);
        if (publishing) await(l, BASIC_CONSUME + 1);
    }
}

// Publishing

static uint64_t due_at(long sequence) { return started + sequence * 1000000000 / rate; }
static int may_publish(Pair *p) {
    return publishing && p->published < quota && p->producer.out.end < BUFFER / 8 &&
           (!rate || due_at(p->published) <= now()) &&
           (!confirms || p->sent - p->confirmed < confirms) &&
           (!consuming || p->published * copies - p->consumed < window * copies);
}
static void send_message(Pair *p, const char *key) {
    Buffer *b = &p->producer.out;
    SEND(&p->producer, BASIC_PUBLISH, "2ss1", 0, S(exchange), S(key), 0);
    size_t at = open_frame(b, HEADER, 1);
    number(b, ID(60, 0), 4); number(b, body_size, 8); properties(b, p->published);
    close_frame(b, at);
    at = open_frame(b, BODY, 1);
    number(b, p->published, 8); number(b, p->first_queue, 8);
    memset(b->data + b->end, (uint8_t)p->published, body_size - 16); b->end += body_size - 16;
    close_frame(b, at);
    p->sent++;
}
static void publish(Pair *p) {
    char key[64];
    if (topic_keys) snprintf(key, sizeof key, "orders.customer%ld.created", p->published % topic_keys);
    send_message(p, topic_keys ? key : queue_names[p->first_queue + (spread ? p->published % spread : 0)]);
    if (old_every && p->published % old_every == 0) send_message(p, old_queue);
    p->published++;
}
static void on_confirm(Pair *p, Frame *f) {
    if (f->type != METHOD) return;
    if (number_at(f->payload, 4) == BASIC_NACK) fail("a publish was nacked");
    if (number_at(f->payload, 4) != BASIC_ACK) return;
    long tag = number_at(f->payload + 4, 8);
    if (tag > p->sent || p->is_confirmed[tag]) fail("a confirm for an unsent or confirmed message");
    for (long i = f->payload[12] & 1 ? p->confirmed + 1 : tag; i <= tag; i++) p->is_confirmed[i] = 1;
    while (p->is_confirmed[p->confirmed + 1]) p->confirmed++;
}

// Consuming

// Messages are dealt into stripes, one for each queue of -q or priority of -x.
static void check(Pair *p, const uint8_t *body, long size) {
    static Buffer expected;
    if (size != body_size) fail("body changed");
    long sequence = number_at(body, 8), stripe = (unsigned long)sequence % stripes;
    if ((long)number_at(body + 8, 8) != p->first_queue || (spread && stripe != p->delivery.queue))
        fail("a message in the wrong queue");
    if (sequence / stripes != p->arrived[fanout ? p->delivery.queue : stripe]++)
        fail("lost, repeated or reordered message");
    if (size > 16 && (body[16] != (uint8_t)sequence || memcmp(body + 16, body + 17, size - 17)))
        fail("body changed");
    if (rate) delays[sequence] = now() - due_at(sequence);
    expected.end = 0;
    properties(&expected, sequence);
    if (p->delivery.size != expected.end || memcmp(p->delivery.properties, expected.data, expected.end))
        fail("properties changed");
}
static void on_delivery(Pair *p, Frame *f) {
    uint8_t *at = f->payload;
    if (f->type == METHOD && number_at(at, 4) == BASIC_DELIVER) {
        unsigned long consumer = 0;
        for (int i = 0; i < at[4]; i++) consumer = consumer * 10 + at[5 + i] - '0';
        p->delivery.queue = consumer % queues;
        p->delivery.tag = number_at(at + 5 + at[4], 8);
    } else if (f->type == HEADER) {
        if ((p->delivery.size = f->size - 12) > MAX_PROPERTIES) fail("properties changed");
        memcpy(p->delivery.properties, at + 12, p->delivery.size);
    } else if (f->type == BODY) {
        check(p, at, f->size);
        if (p->consumer.out.end > BUFFER / 2) flush(&p->consumer, 0);
        if (prefetch && p->delivery.tag > ack_lag)
            SEND(&p->consumer, BASIC_ACK, "81", p->delivery.tag - ack_lag, 0);
        if (++p->consumed == ack_lag) lag_reached_at = now();
    }
}

// Running

static int is_unfinished(Pair *p) {
    return (publishing && (p->published < quota || p->producer.out.end)) ||
           (confirms && p->confirmed < p->sent) || (consuming && p->consumed < quota * copies);
}
static struct pollfd interest(Link *l) {
    return (struct pollfd){l->fd, POLLIN | (l->out.end ? POLLOUT : 0), 0};
}
static struct timespec patience(int eager) {
    int64_t until_due = rate && pairs->published < quota ? due_at(pairs->published) - now() : -1;
    if (eager || (until_due < 0 && may_publish(pairs))) return (struct timespec){0, 0};
    return until_due < 0 ? (struct timespec){30, 0} : (struct timespec){0, until_due};
}
// Writes and reads whatever can be, and says whether there is more to do.
static int pump(void) {
    struct pollfd links[pair_count][2];
    int unfinished = 0, eager = 0;
    for (long i = 0; i < pair_count; i++) {
        Pair *p = pairs + i;
        while (may_publish(p)) publish(p);
        flush(&p->producer, MSG_DONTWAIT); flush(&p->consumer, MSG_DONTWAIT);
        links[i][0] = interest(&p->producer); links[i][1] = interest(&p->consumer);
        unfinished |= is_unfinished(p); eager |= may_publish(p);
    }
    if (!unfinished) return 0;
    struct timespec wait = patience(eager);
    if (!ppoll(*links, 2 * pair_count, &wait, NULL) && wait.tv_sec) fail("no progress for 30 s");
    for (long i = 0; i < pair_count; i++) {
        Pair *p = pairs + i;
        Frame f;
        if (links[i][0].revents & ~POLLOUT)
            for (receive(&p->producer); next_frame(&p->producer, &f);) on_confirm(p, &f);
        if (links[i][1].revents & ~POLLOUT)
            for (receive(&p->consumer); next_frame(&p->consumer, &f);) on_delivery(p, &f);
    }
    return 1;
}
static void report_delays(void) {
    qsort(delays, quota, sizeof *delays, ascending);
    printf("\"p50_us\": %.1f, \"p99_us\": %.1f, \"p99.9_us\": %.1f, ", delays[quota / 2] / 1e3,
           delays[quota * 99 / 100] / 1e3, delays[quota * 999 / 1000] / 1e3);
}
static void finish(Pair *p) {
    char line[16];
    if (holding && fgets(line, sizeof line, stdin) && !strcmp(line, "nack\n"))
        SEND(&p->consumer, BASIC_NACK, "81", p->delivery.tag, 3 /* multiple, requeue */);
    hang_up(&p->consumer);
    for (long i = 0; publishing && consuming && i < queues; i++)
        CALL(&p->producer, QUEUE_DELETE, "2s1", 0, S(queue_names[p->first_queue + i]), 0);
    hang_up(&p->producer);
}

int main(int argc, char **argv) {
    clockid_t broker_clock;
    long broker = 0;
    prefix = FORMAT("load%d", getpid());
    for (int option; (option = getopt(argc, argv, "P:n:s:Q:B:TU:V:drpe:f:t:hb:q:k:xo:c:a:u:C:w:R:m:")) != -1;)
        switch (option) {
        case 'P': port = atol(optarg); break;
        case 'n': total = atol(optarg); break;
        case 's': body_size = atol(optarg); break;
        case 'Q': prefix = optarg; break;
        case 'B': broker = atol(optarg); break;
        case 'T': uses_tls = 1; break;
        case 'U': user = optarg; break;
        case 'V': vhost = optarg; break;
        case 'd': durable = 1; break;
        case 'r': quorum = durable = 1; break;
        case 'p': rich = 1; break;
        case 'e': expiration = optarg; break;
        case 'f': fanout = atol(optarg); break;
        case 't': topic_keys = atol(optarg); break;
        case 'h': by_headers = rich = 1; break;
        case 'b': idle_bindings = atol(optarg); break;
        case 'q': spread = atol(optarg); break;
        case 'k': pair_count = atol(optarg); break;
        case 'x': featured = 1; break;
        case 'o': old_every = atol(optarg); break;
        case 'c': confirms = atol(optarg); break;
        case 'a': prefetch = atol(optarg); break;
        case 'u': ack_lag = atol(optarg); break;
        case 'C': consumers = atol(optarg); break;
        case 'w': window = atol(optarg); break;
        case 'R': rate = atol(optarg); break;
        case 'm':
            publishing = !strcmp(optarg, "fill"); consuming = !publishing;
            holding = !strcmp(optarg, "hold");
            break;
        default: fail("the options are listed at the top of amqp-load.c");
        }
    if (!port || body_size < 16 || body_size > 100000 || pair_count < 1 || total < pair_count)
        fail("-P, -s, -k or -n is out of range");
    if (!!fanout + !!topic_keys + by_headers + !!spread + (pair_count > 1) + featured > 1)
        fail("-f, -t, -h, -q, -k and -x exclude each other");
    if (quorum && featured) fail("-r and -x exclude each other");
    if (rate && (rate < 2 || fanout || pair_count > 1)) fail("-R is at least 2, and excludes -f and -k");
    if (broker && clock_getcpuclockid(broker, &broker_clock)) fail("-B names no process");
    copies = fanout ?: 1;
    queues = spread ?: copies;
    stripes = featured ? PRIORITIES : spread ?: 1;
    quota = total / pair_count;
    old_queue = FORMAT("%s.old", prefix);
    queue_names = calloc(queues * pair_count, sizeof *queue_names);
    pairs = calloc(pair_count, sizeof *pairs);
    delays = calloc(rate ? quota : 0, sizeof *delays);
    if (rate) prctl(PR_SET_TIMERSLACK, 1);  // Or it would wake 50 µs late.

    uint64_t began = now();
    for (Pair *p = pairs; p < pairs + pair_count; p++) {
        p->first_queue = (p - pairs) * queues;
        p->is_confirmed = calloc(2 * quota + 2, 1);
        p->arrived = calloc(queues + stripes, sizeof *p->arrived);
        open_producer(p); open_consumer(p);
    }
    started = now();
    uint64_t own_cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    uint64_t broker_cpu = broker ? nanoseconds(broker_clock) : 0;
    while (pump()) {}
    for (Pair *p = pairs; !consuming && p < pairs + pair_count; p++)
        CALL(&p->producer, QUEUE_DECLARE, "2s14", 0, S(queue_names[p->first_queue]), PASSIVE, 0);
    double elapsed = now() - started, count = quota * pair_count * copies;
    printf("{");
    if (rate) report_delays();
    printf("\"per_second\": %.0f, \"setup_s\": %.6f, \"client_busy\": %.2f, \"broker_cpu_us\": %.4f}\n",
           count / elapsed * 1e9, (ack_lag ? lag_reached_at - started : started - began) / 1e9,
           (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - own_cpu) / elapsed,
           broker ? (nanoseconds(broker_clock) - broker_cpu) / count / 1e3 : 0);
    fflush(stdout);
    for (Pair *p = pairs; p < pairs + pair_count; p++) finish(p);
}
