/* The MPI program of every contestant: mpi SOCKET CORE0 CORE1.
 *
 * Its two ranks sleep between turns. Each is told over SOCKET what to measure, answers with messages a
 * second, and then keeps MPI going until it is told to rest, in case the other still needs it. */

#define _GNU_SOURCE
#include <mpi.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define WORLD MPI_COMM_WORLD
enum { MOST_BYTES = 1 << 20, MOST_WINDOW = 64 };

static int rank;
static char *out, *in;

/* In each test the second rank keeps the time, and its answer says when that is up. */
static long round_trips(int size, double end) {
    for (long count = 1;; count++) {
        if (rank == 0) {
            MPI_Send(out, size, MPI_BYTE, 1, 0, WORLD);
            MPI_Recv(in, size, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(in, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            out[0] = count % 32 == 0 && MPI_Wtime() >= end;
            MPI_Send(out, size, MPI_BYTE, 0, 0, WORLD);
        }
        if ((rank == 0 ? in : out)[0]) return count;
    }
}

/* A window of messages, from one buffer into one, and then an answer. */
static long stream(int size, int window, double end) {
    MPI_Request requests[MOST_WINDOW];
    for (long count = window;; count += window) {
        for (int i = 0; i < window; i++)
            if (rank == 0) MPI_Isend(out, size, MPI_BYTE, 1, 1, WORLD, &requests[i]);
            else MPI_Irecv(in, size, MPI_BYTE, 0, 1, WORLD, &requests[i]);
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        char is_over = rank == 1 && MPI_Wtime() >= end;
        if (rank == 0) MPI_Recv(&is_over, 1, MPI_BYTE, 1, 2, WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(&is_over, 1, MPI_BYTE, 0, 2, WORLD);
        if (is_over) return count;
    }
}

static double measure(int size, int window, double seconds) {
    double start = MPI_Wtime(), end = start + seconds;
    return (window ? stream(size, window, end) : round_trips(size, end)) / (MPI_Wtime() - start);
}

int main(int count, char **arguments) {
    struct sockaddr_un address = {AF_UNIX};
    const char *own = getenv("OMPI_COMM_WORLD_RANK");
    int control = socket(AF_UNIX, SOCK_STREAM, 0), size, window, found;
    double warm_up, seconds, rate = 0;
    char line[100];
    cpu_set_t cores = {0};
    if (count != 4 || !own) return 2;
    /* Before MPI starts any thread, as a launcher's binding is. */
    CPU_SET(atoi(arguments[2 + atoi(own)]), &cores);
    if (sched_setaffinity(0, sizeof cores, &cores)) return perror("binding"), 1;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(WORLD, &rank);
    out = memset(aligned_alloc(4096, MOST_BYTES), 1, MOST_BYTES);
    in = memset(aligned_alloc(4096, MOST_BYTES), 1, MOST_BYTES);
    measure(8, 0, 0);
    strncpy(address.sun_path, arguments[1], sizeof address.sun_path - 1);
    if (connect(control, (struct sockaddr *)&address, sizeof address)) return perror("connecting"), 1;
    for (FILE *orders = fdopen(control, "r"); setvbuf(orders, NULL, _IONBF, 0) == 0;) {
        dprintf(control, "%f\n", rate);
        while (poll(&(struct pollfd){control, POLLIN}, 1, 0) == 0)
            MPI_Iprobe(MPI_ANY_SOURCE, 3, WORLD, &found, MPI_STATUS_IGNORE);
        if (!fgets(line, sizeof line, orders) || !fgets(line, sizeof line, orders)) break;
        if (sscanf(line, "%d %d %lf %lf", &size, &window, &warm_up, &seconds) != 4) return 2;
        measure(size, window, warm_up);
        rate = measure(size, window, seconds);
    }
    return MPI_Finalize();
}
