// The benchmark's clients that do something other than move messages in bulk.
//
//   amqp-chores -P port [-T] [-n count] CHORE        (-T is for TLS)
//
//   topology     declare, bind and delete a queue, `count` times
//   connections  open and close a connection and its channel, `count` times
//   idle         open `count` connections, and keep them until stdin ends
//   idle-queues  the same, each with a queue of its own
//   probe        send itself a message each millisecond until stdin ends, and time the round trips
//
// Each prints a line of JSON. The probe prints one when it is ready, and one at the end.
#include "amqp.h"

enum { MAX_SAMPLES = 1 << 20 };

static Link client;
static char queue[32];

static void cycle_queue(void) {
    CALL(&client, QUEUE_DECLARE, "2s14", 0, S(queue), 0, 0);
    CALL(&client, QUEUE_BIND, "2sss14", 0, S(queue), S("amq.direct"), S(queue), 0, 0);
    CALL(&client, QUEUE_DELETE, "2s1", 0, S(queue), 0);
}
static void cycle_connection(void) { dial(&client); hang_up(&client); }
static void open_idle(void) { dial(&client); }
static void open_with_queue(void) {
    dial(&client);
    CALL(&client, QUEUE_DECLARE, "2s14", 0, S(queue), EXCLUSIVE, 0);
}
static void repeat(void (*chore)(void), long count) {
    uint64_t started = now(), cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (long i = 0; i < count; i++) {
        snprintf(queue, sizeof queue, "chore%d.%ld", getpid(), i);
        chore();
    }
    double elapsed = now() - started;
    printf("{\"per_second\": %.1f, \"setup_s\": %.6f, \"client_busy\": %.2f}\n", count / elapsed * 1e9,
           elapsed / 1e9, (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / elapsed);
    fflush(stdout);
}
static int stdin_ends_within(int ms) { return poll(&(struct pollfd){0, POLLIN, 0}, 1, ms); }

static uint64_t round_trip(void) {
    uint64_t sent_at = now();
    Buffer *b = &client.out;
    Frame f;
    SEND(&client, BASIC_PUBLISH, "2ss1", 0, S(""), S(queue), 0);
    size_t at = open_frame(b, HEADER, 1);
    number(b, ID(60, 0), 4); number(b, 8, 8); number(b, 0, 2);
    close_frame(b, at);
    at = open_frame(b, BODY, 1);
    number(b, sent_at, 8);
    close_frame(b, at);
    flush(&client, 0);
    do while (!next_frame(&client, &f)) receive(&client);
    while (f.type != BODY);
    if (f.size != 8 || number_at(f.payload, 8) != sent_at) fail("the probe got another message back");
    return now() - sent_at;
}
static void probe(void) {
    static uint64_t trips[MAX_SAMPLES];
    long count = 0;
    repeat(open_with_queue, 1);
    CALL(&client, BASIC_CONSUME, "2ss14", 0, S(queue), S("probe"), NO_ACK, 0);
    do trips[count++] = round_trip();
    while (count < MAX_SAMPLES && !stdin_ends_within(1));
    qsort(trips, count, sizeof *trips, ascending);
    printf("{\"trips\": %ld, \"p50_ms\": %.3f, \"p99_ms\": %.3f, \"max_ms\": %.3f}\n", count,
           trips[count / 2] / 1e6, trips[count * 99 / 100] / 1e6, trips[count - 1] / 1e6);
    hang_up(&client);
}

int main(int argc, char **argv) {
    const char *usage = "the usage is at the top of amqp-chores.c";
    long count = 1;
    for (int option; (option = getopt(argc, argv, "P:Tn:")) != -1;)
        if (option == 'P') port = atol(optarg);
        else if (option == 'T') uses_tls = 1;
        else if (option == 'n') count = atol(optarg);
        else fail(usage);
    if (!port || optind != argc - 1) fail(usage);
    const char *chore = argv[optind];
    if (!strcmp(chore, "topology")) { dial(&client); repeat(cycle_queue, count); hang_up(&client); }
    else if (!strcmp(chore, "connections")) repeat(cycle_connection, count);
    else if (!strcmp(chore, "idle")) { repeat(open_idle, count); stdin_ends_within(-1); }
    else if (!strcmp(chore, "idle-queues")) { repeat(open_with_queue, count); stdin_ends_within(-1); }
    else if (!strcmp(chore, "probe")) probe();
    else fail(usage);
}
