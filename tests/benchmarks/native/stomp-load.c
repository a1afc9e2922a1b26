// One STOMP sender and one subscriber on a queue. Every delivery's order and body are checked.
//   -P port   -n messages   -s body bytes (16 or more)
//   -a prefetch: acknowledge each message   -r count: persistent, with so many receipts outstanding
#include "link.h"

enum { WINDOW = 10000, LARGEST_BODY = 65536 };
static Link sender, subscriber;
static char body[LARGEST_BODY + 1];
static long count, size = 16, prefetch, receipts;

#define SAY(link, ...) \
    ((link)->out.end += 1 + sprintf((char *)(link)->out.data + (link)->out.end, __VA_ARGS__))

// The next whole frame as a string, since no body here has a NUL, or else NULL.
static char *next_frame(Link *l, const char *command) {
    Buffer *b = &l->in;
    char *start = (char *)b->data + b->start, *end = memchr(start, 0, b->end - b->start);
    if (!end) return NULL;
    b->start += end + 1 - start;
    start += strspn(start, "\n");
    if (strncmp(start, command, strlen(command))) fail(start);
    return start;
}
static void await(Link *l, const char *command) {
    flush(l, 0);
    while (!next_frame(l, command)) receive(l);
}
static void dial(Link *l) {
    open_socket(l);
    SAY(l, "CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n\n");
    await(l, "CONNECTED");
}

static void send_one(long number) {
    char more[64] = "";
    if (receipts) sprintf(more, "persistent:true\nreceipt:%ld\n", number);
    SAY(&sender, "SEND\ndestination:/queue/load\n%scontent-length:%ld\n\n%016ld%s", more, size,
        number, body + 16);
}
static void check(char *message, long number) {
    char *found = strstr(message, "\n\n") + 2;
    if (atol(found) != number || strcmp(found + 16, body + 16)) fail("a wrong message came");
    if (!prefetch) return;
    char *id = strstr(message, "\nack:") + 5;
    SAY(&subscriber, "ACK\nid:%.*s\n\n", (int)strcspn(id, "\n"), id);
}

static void run(void) {
    long sent = 0, safe = 0, delivered = 0;
    while (delivered < count || (receipts && safe < count)) {
        while (sent < count && sent < delivered + WINDOW && (!receipts || sent < safe + receipts)
               && sender.out.end < BUFFER / 4)
            send_one(sent++);
        flush(&sender, MSG_DONTWAIT);
        flush(&subscriber, 0);
        int may_send = sent < count && sent < delivered + WINDOW && (!receipts || sent < safe + receipts);
        struct pollfd both[] = {{sender.fd, POLLIN | (sender.out.end || may_send ? POLLOUT : 0), 0},
                                {subscriber.fd, POLLIN, 0}};
        if (poll(both, 2, 30000) <= 0) fail("the broker fell silent");
        if (both[0].revents & POLLIN) receive(&sender);
        while (next_frame(&sender, "RECEIPT")) safe++;
        if (both[1].revents & POLLIN) receive(&subscriber);
        for (char *each; (each = next_frame(&subscriber, "MESSAGE"));) check(each, delivered++);
    }
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "P:n:s:a:r:")) != -1;) {
        const char *letters = "Pnsar";
        long *values[] = {&port, &count, &size, &prefetch, &receipts};
        if (option == '?') fail("see the top of stomp-load.c for the options");
        *values[strchr(letters, option) - letters] = atol(optarg);
    }
    if (size < 16 || size > LARGEST_BODY) fail("-s is out of range");
    memset(body, 'x', size);
    dial(&sender);
    dial(&subscriber);
    SAY(&subscriber, "SUBSCRIBE\ndestination:/queue/load\nid:1\nack:%s\nprefetch-count:%ld\nreceipt:1\n\n",
        prefetch ? "client-individual" : "auto", prefetch);
    await(&subscriber, "RECEIPT");
    uint64_t started = now(), own_cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    run();
    SAY(&subscriber, "DISCONNECT\nreceipt:1\n\n");
    await(&subscriber, "RECEIPT");
    double elapsed = now() - started;
    printf("{\"per_second\": %.0f, \"client_busy\": %.2f}\n", count / elapsed * 1e9,
           (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - own_cpu) / elapsed);
}
