// A buffered socket to 127.0.0.1, with TLS or without, for a client of any protocol.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 1 << 20 };
typedef struct { size_t start, end; uint8_t data[BUFFER]; } Buffer;
typedef struct { int fd; SSL *tls; size_t cipher_sent; Buffer in, out; } Link;

static long port, uses_tls;

static _Noreturn void fail(const char *why) { fprintf(stderr, "%s\n", why); exit(1); }
static uint64_t nanoseconds(clockid_t clock) {
    struct timespec t;
    if (clock_gettime(clock, &t)) fail("cannot read a clock");
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static uint64_t now(void) { return nanoseconds(CLOCK_MONOTONIC); }

static void raw(Buffer *b, const void *p, size_t n) { memcpy(b->data + b->end, p, n); b->end += n; }
// Says whether all has gone, which it has unless `flags` forbid waiting.
static int send_rest(int fd, const void *data, size_t *sent, size_t size, int flags) {
    while (*sent < size) {
        ssize_t n = send(fd, (const char *)data + *sent, size - *sent, flags | MSG_NOSIGNAL);
        if (n < 0 && errno == EAGAIN && flags) return 0;
        if (n < 0) fail("the broker stopped reading");
        *sent += n;
    }
    return 1;
}
static size_t receive_some(int fd, void *into, size_t room) {
    ssize_t n = recv(fd, into, room, 0);
    if (n <= 0) fail("the broker closed the connection or fell silent");
    return n;
}

// OpenSSL works between two buffers, so that the socket is used as it is without TLS.
static int send_cipher(Link *l, int flags) {
    char *cipher;
    size_t size = BIO_get_mem_data(SSL_get_wbio(l->tls), &cipher);
    if (!send_rest(l->fd, cipher, &l->cipher_sent, size, flags)) return 0;
    if (size) BIO_seek(SSL_get_wbio(l->tls), size);  // Resetting it would clear all its memory.
    l->cipher_sent = 0;
    return 1;
}
static void receive_cipher(Link *l) {
    static uint8_t cipher[BUFFER / 4];
    BIO_write(SSL_get_rbio(l->tls), cipher, receive_some(l->fd, cipher, sizeof cipher));
}
static void shake_hands(Link *l) {
    static SSL_CTX *context;
    l->tls = SSL_new(context = context ?: SSL_CTX_new(TLS_client_method()));
    SSL_set_bio(l->tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    for (int result; (result = SSL_connect(l->tls)) != 1; receive_cipher(l)) {
        if (SSL_get_error(l->tls, result) != SSL_ERROR_WANT_READ) fail("the TLS handshake failed");
        send_cipher(l, 0);
    }
}

static void flush(Link *l, int flags) {
    Buffer *b = &l->out;
    if (l->tls) {
        if (!send_cipher(l, flags)) return;
        if (b->start < b->end) b->start += SSL_write(l->tls, b->data + b->start, b->end - b->start);
        if (!send_cipher(l, flags)) return;
    }
    if (send_rest(l->fd, b->data, &b->start, b->end, flags)) b->start = b->end = 0;
}
static void receive(Link *l) {
    Buffer *b = &l->in;
    memmove(b->data, b->data + b->start, b->end - b->start);
    b->end -= b->start; b->start = 0;
    if (!l->tls) { b->end += receive_some(l->fd, b->data + b->end, BUFFER - b->end); return; }
    receive_cipher(l);
    for (int n; BIO_pending(SSL_get_rbio(l->tls)) && (n = SSL_read(l->tls, b->data + b->end, BUFFER - b->end)) > 0;)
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
    if (uses_tls) shake_hands(l);
}
