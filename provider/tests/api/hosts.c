/* Settings as people type them, and hosts as people have them. */

#include "rig.h"

#include <arpa/inet.h>
#include <glob.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static int printed = -1, standard_error;

static void start_listening_to_stderr(void) {
    standard_error = dup(2);
    dup2(printed = memfd_create("stderr", 0), 2);
}

static const char *what_was_printed(void) {
    static char text[4096];
    dup2(standard_error, 2);
    EXPECT(pread(printed, text, sizeof text - 1, 0) >= 0);
    return text;
}

static void pass_a_message(struct node *from, struct node *to) {
    OK(fi_recv(to->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL) || fi_inject(from->ep, "", 0, meet(from, to->ep)));
    next_entry(to->cq);
}

CASE(quoted_values_and_times_with_units_are_taken) {
    setenv("FI_BAREWIRE_SHM", "\"on\"", 1);
    setenv("FI_BAREWIRE_SILENCE_LIMIT", "60s", 1);
    setenv("FI_BAREWIRE_PROGRESS_INTERVAL", "2ms", 1);
    struct node a = open_node(FI_MSG), b = open_node(FI_MSG);
    pass_a_message(&a, &b);
}

CASE(a_port_that_this_host_lacks_is_printed_once) {
    struct fi_info *info;
    setenv("FI_BAREWIRE_PORT", "udp,iface=eht0", 1);
    start_listening_to_stderr();
    int first = look_up(hints_for(FI_EP_RDM, FI_MSG), NULL, NULL, 0, &info);
    look_up(hints_for(FI_EP_RDM, FI_MSG), NULL, NULL, 0, &info);
    const char *cause = strstr(what_was_printed(), "there is no interface eht0; this host has ");
    IS(first, -FI_ENODATA);
    EXPECT(cause && strstr(cause, "lo") && !strstr(cause + 1, "there is no"));
}

CASE(services_come_from_the_ports_range) {
    setenv("FI_BAREWIRE_PORT", "udp,services=50000-50001", 1);
    struct node nodes[] = {open_node(FI_MSG), open_node(FI_MSG), open_domain(hints_for(FI_EP_RDM, FI_MSG))};
    for (int i = 0; i < 2; i++) {
        struct sockaddr_storage name;
        OK(fi_getname(&nodes[i].ep->fid, &name, &(size_t){sizeof name}));
        IS(ntohs(((struct sockaddr_in *)&name)->sin_port) / 2, 25000);
    }
    pass_a_message(&nodes[0], &nodes[1]);
    IS(fi_enable(bound_endpoint(&nodes[2], 0)), -FI_EADDRINUSE);
}

static void limit_to_a_gibibyte(int resource) { OK(setrlimit(resource, &(struct rlimit){1 << 30, 1 << 30})); }

static void open_domains_within(int resource) {
    limit_to_a_gibibyte(resource);
    struct node a = open_node(FI_MSG), b = open_node(FI_MSG);
    pass_a_message(&a, &b);
    EXPECT(malloc(400 << 20));
}

CASE(domains_leave_room_under_a_limit_on_address_space) { open_domains_within(RLIMIT_AS); }
CASE(domains_leave_room_under_a_limit_on_private_address_space) { open_domains_within(RLIMIT_DATA); }

CASE(a_domain_too_large_for_the_address_space_names_the_limit_and_the_settings) {
    struct node it;
    setenv("FI_BAREWIRE_STORED_BYTES", "2G", 1);
    limit_to_a_gibibyte(RLIMIT_AS);
    OK(look_up(hints_for(FI_EP_RDM, FI_MSG), NULL, NULL, 0, &it.info) || fi_fabric(it.info->fabric_attr, &it.fabric, NULL));
    start_listening_to_stderr();
    int status = fi_domain(it.fabric, it.info, &it.domain, NULL);
    const char *text = what_was_printed();
    EXPECT(strstr(text, "ulimit -v") && strstr(text, "FI_BAREWIRE_STORED_BYTES"));
    IS(status, -FI_ENOMEM);
}

static int open_named(struct node *node, const char *name, uint64_t flags) {
    return fi_av_open(node->domain, &(struct fi_av_attr){.name = name, .flags = flags}, &node->av, NULL);
}

static size_t files_in_dev_shm(void) {
    glob_t found;
    return glob("/dev/shm/barewire*", 0, NULL, &found) ? 0 : found.gl_pathc;
}

CASE(a_named_address_vector_ends_with_its_killed_writer) {
    char name[32], text[64];
    int ready[2];
    size_t before = files_in_dev_shm();
    snprintf(name, sizeof name, "table of %d", getpid());
    OK(pipe(ready));
    pid_t writer = fork();
    struct node it = open_domain(hints_for(FI_EP_RDM, FI_MSG | FI_SHARED_AV));
    if (writer == 0) {
        OK(open_named(&it, name, 0));
        IS(fi_av_insertsvc(it.av, "127.0.0.1", "7000", NULL, 0, NULL), 1);
        close(ready[1]), sleep(PATIENCE / 1000), _exit(1);
    }
    close(ready[1]);
    OK(read(ready[0], text, 1));
    int second_writer = open_named(&it, name, 0), reader = open_named(&it, name, FI_READ);
    OK(kill(writer, SIGKILL));
    IS(wait(NULL), writer);
    EXPECT(second_writer == -FI_EBUSY && reader == 0);
    IS(files_in_dev_shm(), before);

    struct sockaddr_storage entry;
    OK(fi_av_lookup(it.av, 0, &entry, &(size_t){sizeof entry}));
    IS(ntohs(((struct sockaddr_in *)&entry)->sin_port), 7000);
    IS(open_named(&it, name, FI_READ), -FI_ENOENT);
    OK(open_named(&it, name, 0));
}

/* A client behind NAT cannot tell its server its address, so the server learns it from the message. */
CASE(a_server_learns_the_address_of_a_client_that_it_does_not_know) {
    struct fi_info *info;
    OK(look_up(hints_for(FI_EP_RDM, 0), NULL, NULL, 0, &info) || info->caps & FI_SOURCE_ERR);
    IS(look_up(hints_for(FI_EP_RDM, FI_MSG | FI_SOURCE_ERR), NULL, NULL, 0, &info), -FI_ENODATA);
    for (int i = 0; i < 8; i++) {
        struct fi_info *hints = hints_for(i & 1 ? FI_EP_DGRAM : FI_EP_RDM, FI_MSG | FI_SOURCE | FI_SOURCE_ERR);
        hints->addr_format = i & 2 ? FI_ADDR_STR : FI_SOCKADDR_IN;
        struct node server = open_domain(hints), client = open_domain(hints);
        OK(fi_enable(server.ep = bound_endpoint(&server, 0)) || fi_enable(client.ep = bound_endpoint(&client, 0)));
        char got[4] = "", room[128];
        fi_addr_t to = meet(&client, server.ep), caller, source;
        OK(fi_recv(server.ep, got, 3, NULL, FI_ADDR_UNSPEC, got) || fi_inject(client.ep, "ask", 3, to));

        struct fi_cq_tagged_entry entry;
        struct fi_cq_err_entry error = {.err_data = i & 4 ? room : NULL, .err_data_size = i & 4 ? sizeof room : 0};
        IS(fi_cq_sread(server.cq, &entry, 1, NULL, PATIENCE), -FI_EAVAIL);
        IS(fi_cq_readerr(server.cq, &error, 0), 1);
        EXPECT(error.err == FI_EADDRNOTAVAIL && error.len == 3 && error.op_context == got && strcmp(got, "ask") == 0);
        EXPECT(error.err_data_size >= sizeof(struct sockaddr_in) && (error.err_data == room) == !!(i & 4));
        IS(fi_av_insert(server.av, error.err_data, 1, &caller, 0, NULL), 1);

        OK(fi_recv(client.ep, got, 3, NULL, FI_ADDR_UNSPEC, NULL) || fi_inject(server.ep, "yes", 3, caller));
        IS(next_entry(client.cq).len, 3);
        OK(fi_recv(server.ep, got, 3, NULL, FI_ADDR_UNSPEC, NULL) || fi_inject(client.ep, "bye", 3, to));
        IS(fi_cq_sreadfrom(server.cq, &entry, 1, &source, NULL, PATIENCE), 1);
        IS(source, caller);
    }
}
