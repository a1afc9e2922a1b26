// What the kernel allows: a stand-in for a broker that only moves amqp-load's bytes.
//
//   bare-relay -P port LOG
//
// It says yes to every method, and copies each message to the connection that last began to consume.
// Once confirms are asked for, it also writes each read to the file LOG, and syncs it before it
// confirms. It has no queues, and checks nothing. It prints a line when it listens, and ends with stdin.
#include "amqp.h"

#include <fcntl.h>

enum { MAX_CLIENTS = 4, LOG_BYTES = 64 << 20 };

typedef struct { Link link; long is_greeted, confirms, published, confirmed, delivered; } Client;

static Client clients[MAX_CLIENTS], *consumer;
static int log_file;
static off_t log_offset;

// Like a broker's log, it is written ahead, so that a sync has no metadata to write.
static void open_log(const char *path) {
    static char zeros[4096];
    log_file = open(path, O_WRONLY | O_CREAT, 0600);
    for (off_t at = 0; at < LOG_BYTES; at += sizeof zeros)
        if (pwrite(log_file, zeros, sizeof zeros, at) < 0) fail("cannot write the log");
    if (fsync(log_file)) fail("cannot sync the log");
}
static void commit(const uint8_t *data, size_t size) {
    if (log_offset + size > LOG_BYTES) log_offset = 0;
    if (pwrite(log_file, data, size, log_offset) < 0 || fdatasync(log_file)) fail("cannot sync the log");
    log_offset += size;
}

static void on_method(Client *c, uint32_t id) {
    Link *l = &c->link;
    switch (id) {
    case BASIC_PUBLISH: SEND(&consumer->link, BASIC_DELIVER, "s81ss", S("0"), ++consumer->delivered, 0, S(""), S("")); return;
    case BASIC_ACK: case CONNECTION_TUNE_OK: return;
    case CONNECTION_START_OK: SEND(l, CONNECTION_TUNE, "242", 0, 0, 0); return;
    case BASIC_CONSUME: consumer = c; break;
    case CONFIRM_SELECT: c->confirms = 1; break;
    }
    SEND(l, id + 1, "1", 0);
}
// Says whether the client is still there.
static int serve(Client *c) {
    Link *l = &c->link;
    Buffer *b = &l->in;
    memmove(b->data, b->data + b->start, b->end - b->start);
    b->end -= b->start; b->start = 0;
    ssize_t n = recv(l->fd, b->data + b->end, BUFFER / 4, 0);
    if (n <= 0) return 0;
    b->end += n;
    if (!c->is_greeted++) { b->start = 8; SEND(l, CONNECTION_START, "1", 0); }
    for (size_t size; b->end - b->start >= 8 && b->end - b->start >= (size = number_at(b->data + b->start + 3, 4) + 8);) {
        uint8_t *frame = b->data + b->start;
        if (*frame == METHOD) on_method(c, number_at(frame + 7, 4));
        else raw(&consumer->link.out, frame, size);
        c->published += *frame == BODY;
        b->start += size;
    }
    if (consumer) flush(&consumer->link, 0);
    if (c->confirms && c->confirmed < c->published) {
        commit(b->data, b->start);
        SEND(l, BASIC_ACK, "81", c->confirmed = c->published, 1 /* multiple */);
    }
    flush(l, 0);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 4) fail("the usage is at the top of bare-relay.c");
    struct sockaddr_in address = {AF_INET, htons(atol(argv[2])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8)) fail("cannot listen");
    open_log(argv[3]);
    puts("{}"); fflush(stdout);

    struct pollfd all[MAX_CLIENTS + 2] = {[MAX_CLIENTS] = {listener, POLLIN, 0}, {0, POLLIN, 0}};
    for (int i = 0; i < MAX_CLIENTS; i++) all[i] = (struct pollfd){-1, POLLIN, 0};
    while (poll(all, MAX_CLIENTS + 2, -1) > 0 && !all[MAX_CLIENTS + 1].revents)
        for (int i = 0, is_awaited = all[MAX_CLIENTS].revents; i < MAX_CLIENTS; i++)
            if (all[i].fd < 0 && is_awaited) {
                memset(clients + i, is_awaited = 0, sizeof *clients);
                all[i].fd = clients[i].link.fd = accept(listener, NULL, NULL);
            } else if (all[i].revents && !serve(clients + i)) {
                close(all[i].fd);
                all[i].fd = -1;
                if (consumer == clients + i) consumer = NULL;
            }
}
