#include "rig.h"

#include <poll.h>
#include <sys/wait.h>

static struct { const char *name; void (*run)(void); } cases[64];
static int case_count;

void add_case(const char *name, void (*run)(void)) {
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void is(long long value, long long wanted, const char *what, const char *file, int line) {
    if (value == wanted) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, value, wanted);
    _exit(1);
}

struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->ep_attr->type = type;
    hints->caps = caps;
    hints->fabric_attr->prov_name = strdup("barewire");
    return hints;
}

int look_up(struct fi_info *hints, const char *node, const char *service, uint64_t flags, struct fi_info **info) {
    return fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints, info);
}

struct node open_domain(struct fi_info *hints) {
    struct node it = {0};
    struct fi_cq_attr queue = {.size = 8, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    OK(look_up(hints, NULL, NULL, 0, &it.info));
    OK(fi_fabric(it.info->fabric_attr, &it.fabric, NULL));
    OK(fi_domain(it.fabric, it.info, &it.domain, NULL));
    OK(fi_av_open(it.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &it.av, NULL));
    OK(fi_cq_open(it.domain, &queue, &it.cq, NULL));
    return it;
}

struct fid_ep *bound_endpoint(struct node *node, uint64_t cq_flags) {
    struct fid_ep *ep;
    OK(fi_endpoint(node->domain, node->info, &ep, NULL));
    OK(fi_ep_bind(ep, &node->av->fid, 0));
    OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | cq_flags));
    return ep;
}

struct node open_node(uint64_t caps) {
    struct node it = open_domain(hints_for(FI_EP_RDM, caps));
    OK(fi_enable(it.ep = bound_endpoint(&it, 0)));
    return it;
}

fi_addr_t meet(struct node *node, struct fid_ep *to) {
    char name[128];
    fi_addr_t address;
    OK(fi_getname(&to->fid, name, &(size_t){sizeof name}));
    IS(fi_av_insert(node->av, name, 1, &address, 0, NULL), 1);
    return address;
}

struct fi_cq_tagged_entry next_entry(struct fid_cq *cq) {
    struct fi_cq_tagged_entry entry;
    IS(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE), 1);
    return entry;
}

struct fi_cq_err_entry next_error(struct fid_cq *cq) {
    struct fi_cq_err_entry entry = {0};
    IS(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE), -FI_EAVAIL);
    IS(fi_cq_readerr(cq, &entry, 0), 1);
    return entry;
}

struct fid_cntr *open_counter(struct node *node) {
    struct fid_cntr *counter;
    OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_NONE}, &counter, NULL));
    return counter;
}

int is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){descriptor, POLLIN}, 1, milliseconds) == 1;
}

/* Each argument is a part of the names to run, or after `--skip=`, of those to leave out. */
static int is_chosen(const char *name, char **arguments) {
    for (; *arguments; arguments++) {
        int skips = strncmp(*arguments, "--skip=", 7) == 0;
        if (skips == !!strstr(name, *arguments + 7 * skips)) return 0;
    }
    return 1;
}

int main(int count, char **arguments) {
    int failures = 0, status;
    for (int i = 0; i < case_count; i++) {
        if (count > 1 && !is_chosen(cases[i].name, arguments + 1)) {
            printf("%s: left out\n", cases[i].name), fflush(stdout);
            continue;
        }
        if (fork() == 0) cases[i].run(), _exit(0);
        wait(&status);
        failures += status != 0;
        printf("%s: %s\n", cases[i].name, status ? "FAILED" : "ok"), fflush(stdout);
    }
    if (case_count > 0 && failures == 0) puts("every case passed");
    return failures > 0;
}
