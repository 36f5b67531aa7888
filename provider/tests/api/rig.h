/* Cases that use the provider as an application does, through libfabric. Each runs in its own process. */

#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(value, wanted) is((long long)(value), (long long)(wanted), #value, __FILE__, __LINE__)
#define OK(call) IS(call, 0)
#define EXPECT(claim) IS(!!(claim), 1)
#define CASE(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
    static void name(void)

/* The milliseconds after which a wait is taken to hang. */
enum { PATIENCE = 60000 };

/* An endpoint, with a fabric and a domain of its own. */
struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
};

void is(long long value, long long wanted, const char *what, const char *file, int line);
void add_case(const char *name, void (*run)(void));

struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps);
int look_up(struct fi_info *hints, const char *node, const char *service, uint64_t flags, struct fi_info **info);
/* All but the endpoint. */
struct node open_domain(struct fi_info *hints);
/* An endpoint that is bound, with these extra flags for its queue, and not enabled. */
struct fid_ep *bound_endpoint(struct node *node, uint64_t cq_flags);
/* An RDM endpoint that is enabled. */
struct node open_node(uint64_t caps);
/* What `to` is called in the address vector of `node`. */
fi_addr_t meet(struct node *node, struct fid_ep *to);
struct fi_cq_tagged_entry next_entry(struct fid_cq *cq);
struct fi_cq_err_entry next_error(struct fid_cq *cq);
struct fid_cntr *open_counter(struct node *node);
int is_readable(int descriptor, int milliseconds);
