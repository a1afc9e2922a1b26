// Request and reply. Callers that share a connection send requests of 256 B to a queue. A server
// on another answers each by direct reply-to, and acks it. Every reply is checked.
//
//   -P port   -T for TLS   -n requests   -w callers, each of which waits for its reply
#include "amqp.h"

enum { BODY_SIZE = 256, HAS_CORRELATION_ID = 0x0400, HAS_REPLY_TO = 0x0200 };

static Link caller, server;
static char queue[32];
static long total = 10000, callers = 1, asked, answered;

static void publish(Link *l, const char *key, const char *id, const char *reply_to) {
    Buffer *b = &l->out;
    SEND(l, BASIC_PUBLISH, "2ss1", 0, S(""), S(key), 0);
    size_t at = open_frame(b, HEADER, 1);
    number(b, ID(60, 0), 4); number(b, BODY_SIZE, 8);
    number(b, HAS_CORRELATION_ID | (reply_to ? HAS_REPLY_TO : 0), 2);
    text(b, id);
    if (reply_to) text(b, reply_to);
    close_frame(b, at);
    at = open_frame(b, BODY, 1);
    memset(b->data + b->end, 'x', BODY_SIZE); b->end += BODY_SIZE;
    close_frame(b, at);
}
static const uint8_t *take_text(const uint8_t *at, char into[256]) {
    memcpy(into, at + 1, *at);
    into[*at] = 0;
    return at + 1 + *at;
}
static void on_request(Frame *f) {
    static long tag;
    static char id[256], reply_to[256];
    if (f->type == METHOD) tag = number_at(f->payload + 5 + f->payload[4], 8);
    if (f->type == HEADER) take_text(take_text(f->payload + 14, id), reply_to);
    if (f->type != BODY) return;
    publish(&server, reply_to, id, NULL);
    SEND(&server, BASIC_ACK, "81", tag, 0);
}
static void on_reply(Frame *f) {
    static char id[256];
    if (f->type == HEADER) take_text(f->payload + 14, id);
    if (f->type == BODY && (f->size != BODY_SIZE || atol(id) != answered++)) fail("a wrong reply");
}
static void pump(void) {
    char id[32];
    Frame f;
    for (; asked < total && asked - answered < callers; asked++) {
        snprintf(id, sizeof id, "%ld", asked);
        publish(&caller, queue, id, "amq.rabbitmq.reply-to");
    }
    flush(&caller, 0); flush(&server, 0);
    struct pollfd both[] = {{caller.fd, POLLIN, 0}, {server.fd, POLLIN, 0}};
    if (!poll(both, 2, 30000)) fail("no progress for 30 s");
    if (both[0].revents) for (receive(&caller); next_frame(&caller, &f);) on_reply(&f);
    if (both[1].revents) for (receive(&server); next_frame(&server, &f);) on_request(&f);
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "P:Tn:w:")) != -1;)
        if (option == 'P') port = atol(optarg);
        else if (option == 'T') uses_tls = 1;
        else if (option == 'n') total = atol(optarg);
        else if (option == 'w') callers = atol(optarg);
        else fail("the options are listed at the top of amqp-rpc.c");
    if (!port || callers < 1 || callers > 100) fail("-P or -w is out of range");
    snprintf(queue, sizeof queue, "rpc%d", getpid());
    dial(&server); dial(&caller);
    CALL(&server, QUEUE_DECLARE, "2s14", 0, S(queue), EXCLUSIVE, 0);
    CALL(&server, BASIC_QOS, "421", 0, 100, 0);
    CALL(&server, BASIC_CONSUME, "2ss14", 0, S(queue), S("server"), 0, 0);
    CALL(&caller, BASIC_CONSUME, "2ss14", 0, S("amq.rabbitmq.reply-to"), S("caller"), NO_ACK, 0);

    uint64_t started = now(), cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    while (answered < total) pump();
    double elapsed = now() - started;
    printf("{\"per_second\": %.0f, \"client_busy\": %.2f}\n", total / elapsed * 1e9,
           (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / elapsed);
    hang_up(&caller); hang_up(&server);
}
