// A buffered socket to 127.0.0.1, for a client of any protocol.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 1 << 20 };
typedef struct { size_t start, end; uint8_t data[BUFFER]; } Buffer;
typedef struct { int fd; Buffer in, out; } Link;

static long port;

static _Noreturn void fail(const char *why) { fprintf(stderr, "%s\n", why); exit(1); }
static uint64_t nanoseconds(clockid_t clock) {
    struct timespec t;
    if (clock_gettime(clock, &t)) fail("cannot read a clock");
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static uint64_t now(void) { return nanoseconds(CLOCK_MONOTONIC); }

static void raw(Buffer *b, const void *p, size_t n) { memcpy(b->data + b->end, p, n); b->end += n; }
static void flush(Link *l, int flags) {
    Buffer *b = &l->out;
    while (b->start < b->end) {
        ssize_t n = send(l->fd, b->data + b->start, b->end - b->start, flags | MSG_NOSIGNAL);
        if (n < 0 && errno == EAGAIN && flags) return;
        if (n < 0) fail("the broker stopped reading");
        b->start += n;
    }
    b->start = b->end = 0;
}
static void receive(Link *l) {
    Buffer *b = &l->in;
    memmove(b->data, b->data + b->start, b->end - b->start);
    b->end -= b->start; b->start = 0;
    ssize_t n = recv(l->fd, b->data + b->end, BUFFER - b->end, 0);
    if (n <= 0) fail("the broker closed the connection or fell silent");
    b->end += n;
}
static void open_socket(Link *l) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval patience = {30, 0};
    l->in.start = l->in.end = 0;
    l->fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(l->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(l->fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(l->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(l->fd, (void *)&address, sizeof address)) fail("cannot connect");
}
