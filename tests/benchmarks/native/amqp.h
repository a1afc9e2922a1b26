// Just enough AMQP 0-9-1 for the benchmark's clients: raw sockets to 127.0.0.1, one channel each.
// Any broker error, or 30 s of silence, ends the program with exit code 1.
#include "link.h"

enum { METHOD = 1, HEADER = 2, BODY = 3 };
#define ID(class_id, method_id) ((uint32_t)(class_id) << 16 | (method_id))
enum {
    CONNECTION_START = ID(10, 10), CONNECTION_START_OK = ID(10, 11), CONNECTION_TUNE = ID(10, 30),
    CONNECTION_TUNE_OK = ID(10, 31), CONNECTION_OPEN = ID(10, 40), CONNECTION_CLOSE = ID(10, 50),
    CHANNEL_OPEN = ID(20, 10), CHANNEL_CLOSE = ID(20, 40), EXCHANGE_DECLARE = ID(40, 10),
    QUEUE_DECLARE = ID(50, 10), QUEUE_BIND = ID(50, 20), QUEUE_DELETE = ID(50, 40),
    BASIC_QOS = ID(60, 10), BASIC_CONSUME = ID(60, 20), BASIC_PUBLISH = ID(60, 40),
    BASIC_DELIVER = ID(60, 60), BASIC_ACK = ID(60, 80), BASIC_NACK = ID(60, 120),
    CONFIRM_SELECT = ID(85, 10),
};
enum { PASSIVE = 1, DURABLE = 2, EXCLUSIVE = 4 };  // Flags of queue.declare
enum { NO_ACK = 2, NO_WAIT = 8 };                  // Flags of basic.consume

typedef struct { int type; uint8_t *payload; size_t size; } Frame;

// Encoding

static uint64_t number_at(const uint8_t *p, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | *p++;
    return value;
}
static void number(Buffer *b, uint64_t value, int bytes) {
    uint64_t wire = htobe64(value << (64 - 8 * bytes));
    memcpy(b->data + b->end, &wire, 8);
    b->end += bytes;
}
static void text(Buffer *b, const char *s) { number(b, strlen(s), 1); raw(b, s, strlen(s)); }
static size_t open_sized(Buffer *b) { return b->end += 4; }
static void close_sized(Buffer *b, size_t at) {
    uint32_t size = htonl(b->end - at);
    memcpy(b->data + at - 4, &size, 4);
}
static size_t open_frame(Buffer *b, int type, int channel) {
    number(b, type, 1); number(b, channel, 2);
    return open_sized(b);
}
static void close_frame(Buffer *b, size_t at) { close_sized(b, at); number(b, 0xCE, 1); }
static void table(Buffer *b, const Buffer *entries) {
    number(b, entries->end, 4); raw(b, entries->data, entries->end);
}

// Layout letters: 1, 2, 4, 8 are integers of that width (passed as long), s is a short string,
// and t is a Buffer that holds the entries of a table.
static void method(Link *l, uint32_t id, const char *layout, const long *values) {
    size_t at = open_frame(&l->out, METHOD, id >> 16 == 10 ? 0 : 1);
    number(&l->out, id, 4);
    for (; *layout; layout++, values++)
        if (*layout == 's') text(&l->out, (const char *)*values);
        else if (*layout == 't') table(&l->out, (const Buffer *)*values);
        else number(&l->out, *values, *layout - '0');
    close_frame(&l->out, at);
}
#define SEND(link, id, layout, ...) method(link, id, layout, (long[]){__VA_ARGS__})
#define S(pointer) ((long)(pointer))

// Transport

static int next_frame(Link *l, Frame *f) {
    Buffer *b = &l->in;
    uint8_t *p = b->data + b->start;
    if (b->end - b->start < 8 || b->end - b->start < number_at(p + 3, 4) + 8) return 0;
    *f = (Frame){p[0], p + 7, number_at(p + 3, 4)};
    if (f->payload[f->size] != 0xCE) fail("bad frame end");
    b->start += f->size + 8;
    uint32_t id = f->type == METHOD ? number_at(f->payload, 4) : 0;
    if (id == CONNECTION_CLOSE || id == CHANNEL_CLOSE) {
        f->payload[7 + f->payload[6]] = 0;
        fail((char *)f->payload + 7);
    }
    return 1;
}
static void await(Link *l, uint32_t id) {
    Frame f;
    flush(l, 0);
    do while (!next_frame(l, &f)) receive(l);
    while (f.type != METHOD || number_at(f.payload, 4) != id);
}
#define CALL(link, id, ...) (SEND(link, id, __VA_ARGS__), await(link, (id) + 1))

static const char *user = "guest";  // Its password is its name.
static const char *vhost = "/";

static void dial(Link *l) {
    open_socket(l);
    raw(&l->out, "AMQP\0\0\11\1", 8);
    await(l, CONNECTION_START);
    size_t at = open_frame(&l->out, METHOD, 0);
    number(&l->out, CONNECTION_START_OK, 4); number(&l->out, 0, 4); text(&l->out, "PLAIN");
    size_t response = open_sized(&l->out);
    for (int i = 0; i < 2; i++) { number(&l->out, 0, 1); raw(&l->out, user, strlen(user)); }
    close_sized(&l->out, response); text(&l->out, "en_US");
    close_frame(&l->out, at);
    await(l, CONNECTION_TUNE);
    SEND(l, CONNECTION_TUNE_OK, "242", 16, 131072, 0);
    CALL(l, CONNECTION_OPEN, "ss1", S(vhost), S(""), 0);
    CALL(l, CHANNEL_OPEN, "s", S(""));
}
static int ascending(const void *a, const void *b) {
    return (*(uint64_t *)a > *(uint64_t *)b) - (*(uint64_t *)a < *(uint64_t *)b);
}
static void hang_up(Link *l) {
    CALL(l, CONNECTION_CLOSE, "2s4", 200, S(""), 0);
    close(l->fd);
}
