// One MQTT 3.1.1 publisher and its subscribers. Every delivery's order and payload are checked.
//   -P port   -n messages   -s payload bytes (16 or more)   -q QoS (0 or 1)   -d 1: kept sessions
//   -f subscribers   -w the most messages in flight
//   -i 1: connect -n devices, each subscribed to its own topic, and keep them until stdin ends
//   -r 1: retain -n messages, each under its own topic   -r 2: fetch them all by a wildcard
#include "link.h"

enum { CONNACK = 2, PUBLISH = 3, PUBACK = 4, SUBACK = 9, LARGEST_PAYLOAD = 65536, UNANSWERED = 1000 };
static Link sender, *subscribers;
static char payload[LARGEST_PAYLOAD + 1], topic[64];
static long count, size = 16, qos, is_kept, width = 1, window = 10000, is_idle, retains;
static uint8_t *body;
static size_t body_size;

static void byte(Link *l, uint8_t value) { raw(&l->out, &value, 1); }
static void number(Link *l, uint16_t value) { byte(l, value >> 8); byte(l, value); }
static void string(Link *l, const char *text) { number(l, strlen(text)); raw(&l->out, text, strlen(text)); }
static void begin(Link *l, uint8_t first, size_t length) {
    byte(l, first);
    for (; length >= 128; length >>= 7) byte(l, length | 128);
    byte(l, length);
}

// Whether a whole packet has come, which must be of this type. It is then in `body`.
static int next_packet(Link *l, int type) {
    Buffer *b = &l->in;
    size_t at = b->start + 1, length = 0;
    for (int shift = 0;; shift += 7) {
        if (at >= b->end) return 0;
        length |= (size_t)(b->data[at] & 127) << shift;
        if (b->data[at++] < 128) break;
    }
    if (at + length > b->end) return 0;
    if (b->data[b->start] >> 4 != type) fail("an unexpected packet came");
    body = b->data + at; body_size = length; b->start = at + length;
    return 1;
}
static void await(Link *l, int type) {
    flush(l, 0);
    while (!next_packet(l, type)) receive(l);
}
static void dial(Link *l, const char *role, long index, int is_clean) {
    char id[64];
    sprintf(id, "%s-%d-%ld", role, getpid(), index);
    open_socket(l);
    begin(l, 0x10, 10 + 2 + strlen(id) + 14);
    string(l, "MQTT"); byte(l, 4); byte(l, 0xC0 | is_clean << 1); number(l, 600);
    string(l, id); string(l, "guest"); string(l, "guest");
    await(l, CONNACK);
    if (body[1]) fail("the broker refused the connection");
}
static void subscribe(Link *l, const char *filter) {
    begin(l, 0x82, 5 + strlen(filter));
    number(l, 1); string(l, filter); byte(l, qos);
    await(l, SUBACK);
    if (body[2] != qos) fail("the broker refused the subscription");
}
static void publish(long index) {
    if (retains) sprintf(topic, "plant/%03ld/device/%07ld/state", index % 1000, index);
    begin(&sender, 0x30 | qos << 1 | (retains != 0), 2 + strlen(topic) + 2 * qos + size);
    string(&sender, topic);
    if (qos) number(&sender, index % 65535 + 1);
    raw(&sender.out, &index, sizeof index);
    raw(&sender.out, payload, size - sizeof index);
}
static void check(Link *l, long index) {
    uint8_t *found = body + body_size - size;
    if (memcmp(found, &index, sizeof index) || memcmp(found + sizeof index, payload, size - sizeof index))
        fail("a wrong message came");
    if (qos) { begin(l, 0x40, 2); raw(&l->out, found - 2, 2); }
}

static void run(void) {
    long sent = retains == 2 ? count : 0, safe = sent, slowest = width ? 0 : count;
    long *delivered = calloc(width, sizeof *delivered);
    struct pollfd *all = calloc(width + 1, sizeof *all);
#define MAY_SEND (sent < count && sent < slowest + window && (!qos || sent < safe + UNANSWERED))
    while (slowest < count || (qos && safe < count)) {
        while (MAY_SEND && sender.out.end < BUFFER / 4) publish(sent++);
        flush(&sender, MSG_DONTWAIT);
        all[width] = (struct pollfd){sender.fd, POLLIN | (sender.out.end || MAY_SEND ? POLLOUT : 0), 0};
        for (long each = 0; each < width; each++) all[each] = (struct pollfd){subscribers[each].fd, POLLIN, 0};
        int has_more = width && subscribers->in.start < subscribers->in.end && !slowest;
        if (poll(all, width + 1, has_more ? 0 : 30000) <= 0 && !has_more) fail("the broker fell silent");
        if (all[width].revents & POLLIN) receive(&sender);
        while (next_packet(&sender, PUBACK)) safe++;
        slowest = count;
        for (long each = 0; each < width; each++) {
            Link *l = subscribers + each;
            if (all[each].revents & POLLIN) receive(l);
            while (next_packet(l, PUBLISH)) check(l, delivered[each]++);
            flush(l, 0);
            if (delivered[each] < slowest) slowest = delivered[each];
        }
    }
}
static void connect_devices(void) {
    for (long each = 0; each < count; each++) {
        sprintf(topic, "devices/%ld/commands", each);
        dial(&sender, "device", each, !is_kept);
        subscribe(&sender, topic);
    }
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "P:n:s:q:d:f:w:i:r:")) != -1;) {
        const char *letters = "Pnsqdfwir";
        long *values[] = {&port, &count, &size, &qos, &is_kept, &width, &window, &is_idle, &retains};
        if (option == '?') fail("see the top of mqtt-load.c for the options");
        *values[strchr(letters, option) - letters] = atol(optarg);
    }
    if (size < 16 || size > LARGEST_PAYLOAD) fail("-s is out of range");
    if (is_idle || retains == 1) width = 0;
    memset(payload, 'x', size);
    sprintf(topic, retains ? "plant/+/device/#" : "load/%d", getpid());
    subscribers = calloc(width, sizeof(Link));
    dial(&sender, "sender", 0, 1);
    for (long each = 0; each < width; each++) {
        dial(subscribers + each, "subscriber", each, !is_kept);
        subscribe(subscribers + each, topic);
    }
    uint64_t started = now(), own_cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    is_idle ? connect_devices() : run();
    double elapsed = now() - started;
    printf("{\"per_second\": %.0f, \"client_busy\": %.2f}\n", count * (width ? width : 1) / elapsed * 1e9,
           (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - own_cpu) / elapsed);
    fflush(stdout);
    while (is_idle && getchar() != EOF) {}
    for (long each = 0; each < width && is_kept; each++) dial(&sender, "subscriber", each, 1);
}
