/* RMA, atomics, and the counters that see them. The target never polls: its progress is automatic. */

#include "rig.h"

#define CAPS (FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_TRIGGER)
#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fid_mr *region(struct node *node, void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *mr;
    OK(fi_mr_reg(node->domain, start, len, access, 0, key, 0, &mr, NULL));
    return mr;
}

CASE(a_region_is_reached_by_offset_with_its_key_and_its_rights) {
    struct node a = open_node(CAPS), b = open_node(CAPS);
    char window[] = "......", got[7] = "";
    struct fid_mr *mr = region(&b, window, 6, BOTH, 1), *same;
    struct fid_cntr *writes = open_counter(&b);
    fi_addr_t to = meet(&a, b.ep);
    region(&b, window, 6, FI_REMOTE_READ, 2);
    IS(fi_mr_reg(b.domain, window, 6, BOTH, 0, 1, 0, &same, NULL), -FI_ENOKEY);
    OK(fi_mr_bind(mr, &writes->fid, FI_REMOTE_WRITE));
    OK(fi_inject_writedata(a.ep, "ab", 2, 9, to, 4, 1) || fi_read(a.ep, got, 6, NULL, to, 0, 2, got));
    IS(next_entry(a.cq).flags, FI_RMA | FI_READ);
    OK(strcmp(got, "....ab"));
    IS(next_entry(b.cq).flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    IS(fi_cntr_read(writes), 1);
    const uint64_t denied[][2] = {{5, 1}, {0, 2}, {0, 3}, {-1, 1}};
    for (int i = 0; i < 4; i++) {
        OK(fi_inject_write(a.ep, "xy", 2, to, denied[i][0], denied[i][1]));
        IS(next_error(a.cq).err, FI_EACCES);
    }
    OK(strcmp(window, "....ab"));
}

CASE(virtual_addresses_work_by_mode_or_by_a_region_of_all_memory) {
    struct fi_info *hints = hints_for(FI_EP_RDM, FI_RMA);
    hints->domain_attr->mr_mode = FI_MR_BASIC;
    struct node a = open_node(CAPS), basic = open_domain(hints), whole = open_node(CAPS);
    char window[] = "..";
    OK(fi_enable(basic.ep = bound_endpoint(&basic, 0)));
    uint64_t key = fi_mr_key(region(&basic, window, 2, BOTH, 0));
    region(&whole, NULL, SIZE_MAX, BOTH, 0);
    OK(fi_write(a.ep, "a", 1, NULL, meet(&a, basic.ep), (uintptr_t)window, key, NULL));
    OK(fi_write(a.ep, "b", 1, NULL, meet(&a, whole.ep), (uintptr_t)window + 1, 0, NULL));
    next_entry(a.cq), next_entry(a.cq);
    EXPECT(key != 0 && strcmp(window, "ab") == 0);
}

CASE(atomics_count_in_elements_and_compare_on_the_left) {
    struct node a = open_node(CAPS), b = open_node(CAPS);
    int32_t window[] = {5, 5}, before[2], now[2];
    fi_addr_t to = meet(&a, b.ep);
    size_t most;
    region(&b, window, sizeof window, BOTH, 0);
    OK(fi_inject_atomic(a.ep, (int32_t[]){1, 2}, 2, to, 0, 0, FI_INT32, FI_SUM));
    OK(fi_compare_atomic(a.ep, (int32_t[]){8, 9}, 2, NULL, (int32_t[]){6, 6}, NULL, before, NULL, to, 0, 0, FI_INT32, FI_CSWAP_LT, NULL));
    OK(fi_fetch_atomic(a.ep, NULL, 2, NULL, now, NULL, to, 0, 0, FI_INT32, FI_ATOMIC_READ, NULL));
    IS(next_entry(a.cq).flags & next_entry(a.cq).flags, FI_ATOMIC | FI_READ);
    EXPECT(before[0] == 6 && before[1] == 7 && now[0] == 6 && now[1] == 9);
    OK(fi_atomicvalid(a.ep, FI_INT32, FI_SUM, &most));
    IS(fi_atomic(a.ep, (int32_t[64]){0}, most + 1, NULL, to, 0, 0, FI_INT32, FI_SUM, NULL), -FI_EMSGSIZE);
}

CASE(a_target_counts_a_fetching_atomic_once) {
    struct node a = open_node(CAPS), b = open_domain(hints_for(FI_EP_RDM, CAPS));
    struct fid_cntr *counter = open_counter(&b);
    int32_t window = 0, before;
    OK(fi_ep_bind(b.ep = bound_endpoint(&b, 0), &counter->fid, BOTH) || fi_enable(b.ep));
    region(&b, &window, sizeof window, BOTH, 0);
    for (int i = 0; i < 5; i++) {
        OK(fi_fetch_atomic(a.ep, &(int32_t){1}, 1, NULL, &before, NULL, meet(&a, b.ep), 0, 0, FI_INT32, FI_SUM, NULL));
        next_entry(a.cq);
        OK(fi_cntr_wait(counter, i + 1, PATIENCE));
        IS(fi_cntr_read(counter), i + 1);
    }
}

CASE(triggered_writes_start_in_the_order_of_their_thresholds) {
    struct node a = open_node(CAPS), b = open_node(CAPS);
    struct fid_cntr *counter = open_counter(&a);
    struct fi_triggered_context later = {FI_TRIGGER_THRESHOLD, {.threshold = {counter, 3}}}, sooner = later;
    struct fid_ep *alias;
    char window[] = "..";
    sooner.trigger.threshold.threshold = 2;
    region(&b, window, 2, BOTH, 0);
    OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
    OK(fi_write(alias, "b", 1, NULL, meet(&a, b.ep), 0, 0, &later) || fi_write(alias, "aa", 2, NULL, 0, 0, 0, &sooner));
    OK(fi_cntr_add(counter, 1));
    IS(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 10), -FI_EAGAIN);
    IS(fi_close(&counter->fid), -FI_EBUSY);
    OK(fi_cntr_add(counter, 2));
    EXPECT(next_entry(a.cq).op_context == &sooner && next_entry(a.cq).op_context == &later);
    OK(strcmp(window, "ba"));
}
