/* An MPI program that checks its own results, for any number of ranks from two up.
 * Arguments name the checks to leave out, as in -threads. */

#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define EXPECT(claim) \
    do { \
        if (!(claim)) { \
            fprintf(stderr, "rank %d, line %d: %s is false\n", rank, __LINE__, #claim); \
            MPI_Abort(WORLD, 1); \
        } \
    } while (0)

/* Either side of an inject, a packet and the eager part. */
static const int SIZES[] = {0, 1, 8, 256, 257, 1400, 9000, 16384, 16385, 70001, 1 << 20};
static int rank, ranks, left, right;

static uint8_t byte_at(int at, int seed) { return (uint8_t)((at * 2654435761u >> 13) + seed); }

static uint8_t *patterned(int len, int seed) {
    uint8_t *bytes = malloc(len + 1);
    for (int at = 0; at < len; at++) bytes[at] = byte_at(at, seed);
    return bytes;
}

static int has_pattern(const uint8_t *bytes, int len, int seed) {
    for (int at = 0; at < len; at++)
        if (bytes[at] != byte_at(at, seed)) return 0;
    return 1;
}

static int length_of(MPI_Status *status) {
    int len;
    MPI_Get_count(status, MPI_BYTE, &len);
    return len;
}

/* Round the ring at every size, with the receive posted first and then last. */
static void point_to_point(void) {
    for (int i = 0; i < 2 * COUNT(SIZES); i++) {
        int len = SIZES[i / 2];
        uint8_t *out = patterned(len, rank + i), *in = calloc(len + 1, 1);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        if (i % 2) MPI_Irecv(in, len + 1, MPI_BYTE, left, i, WORLD, &requests[0]);
        if (i % 2) MPI_Barrier(WORLD);
        (i % 3 ? MPI_Isend : MPI_Issend)(out, len, MPI_BYTE, right, i, WORLD, &requests[1]);
        if (i % 2 == 0) MPI_Barrier(WORLD);
        if (i % 2 == 0) MPI_Irecv(in, len + 1, MPI_BYTE, MPI_ANY_SOURCE, i, WORLD, &requests[0]);
        MPI_Waitall(2, requests, statuses);
        EXPECT(statuses[0].MPI_SOURCE == left && length_of(&statuses[0]) == len);
        EXPECT(has_pattern(in, len, left + i) && in[len] == 0);
        free(out), free(in);
    }
}

/* Many unexpected messages keep their order, and one that is sent after them can be received first. */
static void order(void) {
    enum { MANY = 20000 };
    static int numbers[MANY + 1];
    static MPI_Request requests[MANY + 1];
    MPI_Status status;
    for (int i = 0; i <= MANY; i++) {
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, right, i < MANY ? i % 100 : 100, WORLD, &requests[i]);
    }
    int got;
    MPI_Recv(&got, 1, MPI_INT, left, 100, WORLD, &status);
    EXPECT(got == MANY);
    for (int i = 0; i < MANY; i++) {
        MPI_Recv(&got, 1, MPI_INT, left, MPI_ANY_TAG, WORLD, &status);
        EXPECT(got == i && status.MPI_TAG == i % 100);
    }
    for (int i = 0; i <= MANY; i++) MPI_Wait(&requests[i], &status);
}

static void probe(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        int len = SIZES[i], found;
        uint8_t *out = patterned(len, rank), *in = malloc(len + 1);
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        MPI_Isend(out, len, MPI_BYTE, right, i, WORLD, &request);
        MPI_Probe(MPI_ANY_SOURCE, i, WORLD, &status);
        EXPECT(status.MPI_SOURCE == left && length_of(&status) == len);
        MPI_Mprobe(left, i, WORLD, &message, &status);
        MPI_Iprobe(left, i, WORLD, &found, &status);
        EXPECT(!found);
        MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
        EXPECT(length_of(&status) == len && has_pattern(in, len, left));
        MPI_Wait(&request, &status);
        free(out), free(in);
    }
}

static void cancel(void) {
    int untouched = -1, got, is_cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&untouched, 1, MPI_INT, left, 7, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 7, &got, 1, MPI_INT, left, 7, WORLD, &status);
    EXPECT(is_cancelled && untouched == -1 && got == left);
}

static void truncate_sizes(int first, int end) {
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    for (int i = first; i < end; i++) {
        int len = SIZES[i], class;
        uint8_t *out = patterned(len, rank), *in = patterned(len, 99);
        MPI_Request request;
        MPI_Isend(out, len, MPI_BYTE, right, i, lenient, &request);
        MPI_Error_class(MPI_Recv(in, len / 2, MPI_BYTE, left, i, lenient, MPI_STATUS_IGNORE), &class);
        EXPECT(class == MPI_ERR_TRUNCATE);
        for (int at = len / 2; at < len; at++) EXPECT(in[at] == byte_at(at, 99));
        EXPECT(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        free(out), free(in);
    }
    MPI_Comm_free(&lenient);
}

static void truncation(void) { truncate_sizes(2, 6); }
static void long_truncation(void) { truncate_sizes(6, COUNT(SIZES)); }

static void collectives(void) {
    for (int count = 1; count <= 100000; count *= 46) {
        int *out = malloc(ranks * count * sizeof *out), *in = malloc(ranks * count * sizeof *in);
        for (int at = 0; at < ranks * count; at++) out[at] = at + 1000 * rank;
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD);
        for (int at = 0; at < count; at++) EXPECT(in[at] == ranks * at + 500 * ranks * (ranks - 1));
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int at = 0; at < ranks * count; at++)
            EXPECT(in[at] == rank * count + at % count + 1000 * (at / count));
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int at = 0; at < ranks * count; at++) EXPECT(in[at] == at % count + 1000 * (at / count));
        MPI_Bcast(out, count, MPI_INT, 1, WORLD);
        for (int at = 0; at < count; at++) EXPECT(out[at] == at + 1000);
        free(out), free(in);
    }
}

static void one_sided(void) {
    enum { BYTES = 100000, TURNS = 20 };
    struct window { int64_t tickets, owner, sums[40]; uint8_t bytes[BYTES]; } *mine = calloc(1, sizeof *mine);
    uint8_t *out = patterned(BYTES, rank), *in = malloc(BYTES);
    int64_t one = 1, nobody = 0, me = rank + 1, before, sum = 0, ones[40], totals[2];
    MPI_Aint bytes = mine->bytes - (uint8_t *)mine;
    MPI_Win window;
    for (int at = 0; at < 40; at++) ones[at] = 1;
    MPI_Win_create(mine, sizeof *mine, 1, MPI_INFO_NULL, WORLD, &window);

    MPI_Win_fence(0, window);
    MPI_Put(out, BYTES, MPI_BYTE, right, bytes, BYTES, MPI_BYTE, window);
    MPI_Accumulate(ones, 40, MPI_INT64_T, 0, 16, 40, MPI_INT64_T, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Get(in, BYTES, MPI_BYTE, right, bytes, BYTES, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    EXPECT(has_pattern(mine->bytes, BYTES, left) && has_pattern(in, BYTES, rank));
    for (int at = 0; at < 40; at++) EXPECT(mine->sums[at] == (rank == 0 ? ranks : 0));

    /* Each ticket is drawn once, and one rank wins the swap. */
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += before;
    }
    MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, 8, window);
    MPI_Win_unlock(0, window);
    MPI_Allreduce((int64_t[]){sum, before == 0}, totals, 2, MPI_INT64_T, MPI_SUM, WORLD);
    EXPECT(totals[0] == TURNS * ranks * (TURNS * ranks - 1) / 2 && totals[1] == 1);
    MPI_Win_free(&window);
    free(mine), free(out), free(in);
}

/* The ranks of each host store into one another's part of a window. */
static void shared_window(void) {
    MPI_Comm host;
    MPI_Win window;
    MPI_Aint size;
    int here, count, unit, *mine, *next;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &here);
    MPI_Comm_size(host, &count);
    MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, host, &mine, &window);
    MPI_Win_shared_query(window, (here + 1) % count, &size, &unit, &next);
    MPI_Win_fence(0, window);
    *next = 100 + here;
    MPI_Win_fence(0, window);
    EXPECT(*mine == 100 + (here + count - 1) % count);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

/* Every other int of 4 MB. With a low eager threshold, MPICH has its sender wait for the match. */
static void strided(void) {
    enum { INTS = 1 << 19 };
    int *out = malloc(2 * INTS * sizeof *out), *in = calloc(INTS, sizeof *in);
    MPI_Datatype every_other;
    MPI_Type_vector(INTS, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    for (int i = 0; i < 2 * INTS; i++) out[i] = i + rank;
    MPI_Sendrecv(out, 1, every_other, right, 0, in, INTS, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < INTS; i++) EXPECT(in[i] == 2 * i + left);
    MPI_Type_free(&every_other);
    free(out), free(in);
}

static void *converse(void *argument) {
    int tag = (int)(intptr_t)argument;
    for (int i = 0; i < COUNT(SIZES) - 1; i++) {
        uint8_t *out = patterned(SIZES[i], rank + tag), *in = malloc(SIZES[i] + 1);
        MPI_Sendrecv(out, SIZES[i], MPI_BYTE, right, tag, in, SIZES[i], MPI_BYTE, left, tag, WORLD, MPI_STATUS_IGNORE);
        EXPECT(has_pattern(in, SIZES[i], left + tag));
        free(out), free(in);
    }
    return NULL;
}

static void threads(void) {
    pthread_t threads[3];
    for (intptr_t i = 0; i < COUNT(threads); i++) EXPECT(pthread_create(&threads[i], NULL, converse, (void *)i) == 0);
    for (int i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
}

#define CHECK(name) {#name, name}
static const struct { const char *name; void (*run)(void); } CHECKS[] = {
    CHECK(point_to_point),  CHECK(order),       CHECK(probe),     CHECK(cancel), CHECK(truncation),
    CHECK(long_truncation), CHECK(collectives), CHECK(one_sided), CHECK(shared_window), CHECK(threads),
    CHECK(strided),
};

static int is_wanted(const char *name, char **arguments) {
    while (*++arguments)
        if (**arguments == '-' && strcmp(*arguments + 1, name) == 0) return 0;
    return 1;
}

int main(int count, char **arguments) {
    int level = is_wanted("threads", arguments) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, given;
    MPI_Init_thread(&count, &arguments, level, &given);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    EXPECT(given >= level && ranks >= 2);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    for (int i = 0; i < COUNT(CHECKS); i++) {
        if (!is_wanted(CHECKS[i].name, arguments)) continue;
        double start = MPI_Wtime();
        CHECKS[i].run();
        MPI_Barrier(WORLD);
        if (rank == 0) printf("%s: ok in %.2f s\n", CHECKS[i].name, MPI_Wtime() - start), fflush(stdout);
    }
    MPI_Finalize();
    if (rank == 0) printf("every check passed on %d ranks\n", ranks);
    return 0;
}
