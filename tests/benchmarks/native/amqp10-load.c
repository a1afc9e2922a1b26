// One AMQP 1.0 sender and one receiver on the queue "load", which must exist. Every delivery's
// order, header, id and body are checked. Without -d, both links settle as they send.
//   -P port   -n messages   -s body bytes (8 or more)   -c the receiver's credit
//   -d count: durable, with so many unsettled, and accepted by the receiver in ranges
#include "link.h"
#include <stdarg.h>

enum { WINDOW = 10000, LARGEST_BODY = 65536, LARGEST_FRAME = 131072, ABSENT = -1 };
enum { OPEN = 0x10, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE,
       ACCEPTED = 0x24, SOURCE = 0x28, TARGET, MECHANISMS = 0x40, INIT, OUTCOME = 0x44,
       HEADER = 0x70, PROPERTIES = 0x73, DATA = 0x75 };
static Link sender, receiver;
static char body[LARGEST_BODY];
static long count, size = 1024, credit = 1000, unsettled;
static long sent, safe, window_end, credit_end, delivered, accepted, granted;
static uint32_t first_transfer_id, first_delivery_count, first_delivery_id;

static void big(Buffer *b, uint64_t number, int width) {
    while (width--) b->data[b->end++] = number >> 8 * width;
}
static void coded(Buffer *b, int code, uint64_t number, int width) { big(b, code, 1); big(b, number, width); }
static void sized(Buffer *b, int code, const void *p, size_t n) {
    n < 256 ? coded(b, code, n, 1) : coded(b, code | 0x10, n, 4);
    raw(b, p, n);
}
// Queues a frame, with a letter in `format` for each value: - null, ? boolean, B ubyte, I uint,
// L ulong, s string, y symbol, x binary (a pointer and a size), d the body's section, and brackets
// for a list, which takes its descriptor first. Lists are under 256 bytes.
static void say(Link *l, const char *format, ...) {
    Buffer *b = &l->out;
    size_t start = b->end, lists[2], depth = 0;
    va_list values;
    va_start(values, format);
    b->end += 8;
    for (; *format; format++) {
        if (depth && *format != ')') b->data[lists[depth - 1] + 1]++;
        const char *text = strchr("syx", *format) ? va_arg(values, char *) : NULL;
        uint32_t n = strchr("(?BILx", *format) ? va_arg(values, uint32_t) : 0;
        switch (*format) {
        case '(': big(b, 0x005300 | n, 3); coded(b, 0xC0, 0, 2); lists[depth++] = b->end - 2; break;
        case ')': depth--; b->data[lists[depth]] = b->end - lists[depth] - 1; break;
        case '-': big(b, 0x40, 1); break;
        case '?': big(b, n ? 0x41 : 0x42, 1); break;
        case 'B': coded(b, 0x50, n, 1); break;
        case 'I': n > 255 ? coded(b, 0x70, n, 4) : coded(b, n ? 0x52 : 0x43, n, n != 0); break;
        case 'L': coded(b, 0x80, n, 8); break;
        case 's': sized(b, 0xA1, text, strlen(text)); break;
        case 'y': sized(b, 0xA3, text, strlen(text)); break;
        case 'x': sized(b, 0xA0, text, n); break;
        case 'd': big(b, 0x005300 | DATA, 3); sized(b, 0xA0, body, size); break;
        }
    }
    va_end(values);
    uint32_t head[] = {htonl(b->end - start), htonl(2 << 24 | (b->data[start + 10] == INIT) << 16)};
    memcpy(b->data + start, head, sizeof head);
}

static uint8_t *at, *frame_end;
static int64_t field[16];

static uint64_t take(int width) {
    uint64_t number = 0;
    while (width--) number = number << 8 | *at++;
    return number;
}
static int64_t descriptor_named(const uint8_t *name, size_t length) {
    static const struct { int code; const char *name; } known[] = {
        {FLOW, "amqp:flow:list"}, {TRANSFER, "amqp:transfer:list"},
        {DISPOSITION, "amqp:disposition:list"}, {ACCEPTED, "amqp:accepted:list"}};
    for (size_t each = 0; each < sizeof known / sizeof *known; each++)
        if (strlen(known[each].name) == length && !memcmp(known[each].name, name, length))
            return known[each].code;
    return 0;
}
// Passes any value, and gives its number if it is one, its descriptor if it has one, or its size.
static int64_t value(void) {
    int code = *at++;
    if (!code) { int64_t descriptor = value(); value(); return descriptor; }
    if (code < 0x50) return code == 0x40 ? ABSENT : code == 0x41;
    if (code < 0xA0) return take(1 << (code / 16 - 5));
    size_t length = take(code & 0x10 ? 4 : 1);
    at += length;
    return (code & ~0x10) == 0xA3 ? descriptor_named(at - length, length) : (int64_t)length;
}
// Reads a described value into `field`, a list's items or else the one value, and gives its descriptor.
static int described(void) {
    if (*at++) fail("a value came without a descriptor");
    int descriptor = value();
    size_t items = *at != 0x45;
    if (!items) at++;
    else if (*at == 0xC0) { at += 2; items = take(1); }
    else if (*at == 0xD0) { at += 5; items = take(4); }
    if (items > sizeof field / sizeof *field) fail("too long a list came");
    memset(field, ABSENT, sizeof field);
    for (size_t each = 0; each < items; each++) field[each] = value();
    return descriptor;
}
// The performative of the next whole frame that is not empty, or else 0.
static int next_frame(Link *l) {
    Buffer *b = &l->in;
    while (b->end - b->start >= 8) {
        uint8_t *start = at = b->data + b->start;
        size_t length = take(4);
        if (length < 8 || length > LARGEST_FRAME) fail("a frame of a wrong size came");
        if (length > b->end - b->start) break;
        b->start += length;
        at = start + 4 * start[4]; frame_end = start + length;
        if (at < frame_end) return described();
    }
    return 0;
}
static _Noreturn void unexpected(int performative) {
    fprintf(stderr, "performative %#x came unexpectedly: ", performative);
    fail("see the broker's log");
}
static void note_flow(void) {
    window_end = (field[0] == ABSENT ? 0 : field[0]) + field[1];
    if (field[4] != ABSENT && field[6] != ABSENT) credit_end = (field[5] == ABSENT ? 0 : field[5]) + field[6];
}
static void await(Link *l, int wanted) {
    flush(l, 0);
    for (int found; (found = next_frame(l)) != wanted;) {
        if (!found) receive(l);
        else if (found != FLOW) unexpected(found);
        else if (l == &sender) note_flow();
    }
}

static void greet(Link *l, const char header[8]) {
    raw(&l->out, header, 8);
    flush(l, 0);
    while (l->in.end - l->in.start < 8) receive(l);
    if (memcmp(l->in.data + l->in.start, header, 8)) fail("the broker does not speak AMQP 1.0");
    l->in.start += 8;
}
static void dial(Link *l, const char *name) {
    open_socket(l);
    greet(l, "AMQP\3\1\0\0");
    await(l, MECHANISMS);
    say(l, "(yx)", INIT, "PLAIN", "\0guest\0guest", 12);
    await(l, OUTCOME);
    if (field[0]) fail("the broker refused the login");
    greet(l, "AMQP\0\1\0\0");
    say(l, "(s-I)", OPEN, name, LARGEST_FRAME);
    await(l, OPEN);
    if (field[2] != ABSENT && field[2] < size + 256) fail("-s does not fit in one of the broker's frames");
    say(l, "(-III)", BEGIN, 0, (int)credit, INT32_MAX);
    await(l, BEGIN);
}
static void attach_both(void) {
    dial(&sender, "sender");
    window_end = field[2];
    say(&sender, "(sI?BB()(s)--I)", ATTACH, "in", 0, 0, !unsettled, 0, SOURCE, TARGET, "/queues/load", 0);
    await(&sender, ATTACH);
    await(&sender, FLOW);
    note_flow();
    dial(&receiver, "receiver");
    first_transfer_id = field[1];
    say(&receiver, "(sI?BB(s)())", ATTACH, "out", 0, 1, !unsettled, 0, SOURCE, "/queues/load", TARGET);
    await(&receiver, ATTACH);
    first_delivery_count = field[9];
}

static int may_send(void) {
    return sent < count && sent < window_end && sent < credit_end && sent < delivered + WINDOW
           && (!unsettled || sent < safe + unsettled);
}
static void send_one(void) {
    uint32_t id = sent;
    memcpy(body, &sent, sizeof sent);
    say(&sender, "(IIxI?)(?)(L--s--y)d", TRANSFER, 0, id, &id, 4, 0, !unsettled, HEADER, unsettled != 0,
        PROPERTIES, id, "order", "application/json");
    sent++;
}
static void note_outcome(void) {
    if (field[3] != 1 || field[4] != ACCEPTED) fail("the broker did not accept a message");
    safe += field[2] == ABSENT ? 1 : field[2] - field[1] + 1;
}
static void check(void) {
    if (!delivered) first_delivery_id = field[1];
    if (delivered >= granted) fail("the broker sent more than it had credit for");
    if (field[1] != (uint32_t)(first_delivery_id + delivered)) fail("a wrong delivery-id came");
    if (unsettled && field[4] == 1) fail("a delivery came settled");
    if (field[5] == 1) fail("a message came in several frames");
    int is_durable = 0, has_id = 0, has_body = 0;
    memcpy(body, &delivered, sizeof delivered);
    while (at < frame_end) switch (described()) {
        case HEADER: is_durable = field[0] == 1; break;
        case PROPERTIES: has_id = field[0] == delivered; break;
        case DATA: has_body = field[0] == size && !memcmp(at - size, body, size); break;
    }
    if (!has_id || !has_body || is_durable != (unsettled != 0)) fail("a wrong message came");
    delivered++;
}
static void accept_and_grant(void) {
    uint32_t done = delivered;
    if (unsettled && accepted < delivered)
        say(&receiver, "(?II?())", DISPOSITION, 1, first_delivery_id + (uint32_t)accepted,
            first_delivery_id + done - 1, 1, ACCEPTED);
    accepted = delivered;
    if (granted - delivered <= credit / 2) {
        say(&receiver, "(IIIIIII)", FLOW, first_transfer_id + done, (int)credit, 0, INT32_MAX, 0,
            first_delivery_count + done, (int)credit);
        granted = delivered + credit;
    }
    flush(&receiver, 0);
}

static void run(void) {
    accept_and_grant();
    while (delivered < count || (unsettled && safe < count)) {
        while (may_send() && sender.out.end < BUFFER / 4) send_one();
        flush(&sender, MSG_DONTWAIT);
        struct pollfd both[] = {{sender.fd, POLLIN | (sender.out.end || may_send() ? POLLOUT : 0), 0},
                                {receiver.fd, POLLIN, 0}};
        if (poll(both, 2, 30000) <= 0) fail("the broker fell silent");
        if (both[0].revents & POLLIN) receive(&sender);
        for (int found; (found = next_frame(&sender));) {
            if (found == FLOW) note_flow();
            else if (found == DISPOSITION) note_outcome();
            else unexpected(found);
        }
        if (both[1].revents & POLLIN) receive(&receiver);
        for (int found; (found = next_frame(&receiver));) {
            if (found == TRANSFER) check();
            else if (found != FLOW) unexpected(found);
        }
        accept_and_grant();
    }
}
static void hang_up(Link *l) {
    say(l, "(I?)", DETACH, 0, 1);
    await(l, DETACH);
    say(l, "()", CLOSE);
    await(l, CLOSE);
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "P:n:s:c:d:")) != -1;) {
        const char *letters = "Pnscd";
        long *values[] = {&port, &count, &size, &credit, &unsettled};
        if (option == '?') fail("see the top of amqp10-load.c for the options");
        *values[strchr(letters, option) - letters] = atol(optarg);
    }
    if (size < 8 || size > LARGEST_BODY) fail("-s is out of range");
    memset(body, 'x', size);
    attach_both();
    uint64_t started = now(), own_cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    run();
    hang_up(&receiver);
    double elapsed = now() - started;
    printf("{\"per_second\": %.0f, \"client_busy\": %.2f}\n", count / elapsed * 1e9,
           (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - own_cpu) / elapsed);
    hang_up(&sender);
}
