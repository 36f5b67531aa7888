/* Sends, receives and their completions. */

#include "rig.h"

#include <pthread.h>
#include <sys/resource.h>

#define ANY FI_ADDR_UNSPEC

CASE(truncation_reports_the_overflow_and_spares_the_rest) {
    struct node a = open_node(FI_TAGGED), b = open_node(FI_TAGGED);
    char got[] = "......";
    OK(fi_trecv(b.ep, got, 4, NULL, ANY, 7, 0, got));
    OK(fi_tsenddata(a.ep, "0123456789", 10, NULL, 5, meet(&a, b.ep), 7, NULL));
    struct fi_cq_err_entry error = next_error(b.cq);
    EXPECT(error.err == FI_ETRUNC && error.len == 4 && error.olen == 6 && error.op_context == got);
    EXPECT(error.tag == 7 && error.data == 5 && strcmp(got, "0123..") == 0);
    EXPECT(strstr(fi_cq_strerror(b.cq, error.prov_errno, NULL, NULL, 0), "longer than the buffer"));
    IS(next_entry(a.cq).flags, FI_SEND | FI_TAGGED);
}

CASE(a_datagram_waits_for_its_receive) {
    struct node it = open_domain(hints_for(FI_EP_DGRAM, FI_MSG));
    char got[6] = "";
    OK(fi_enable(it.ep = bound_endpoint(&it, 0)) || fi_inject(it.ep, "early", 5, meet(&it, it.ep)));
    IS(fi_cq_sread(it.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 20), -FI_EAGAIN);
    OK(fi_recv(it.ep, got, 5, NULL, ANY, NULL));
    IS(next_entry(it.cq).len, 5);
    OK(strcmp(got, "early"));
}

CASE(any_context_comes_back_and_can_be_cancelled) {
    struct node it = open_node(FI_TAGGED);
    void *contexts[] = {&it, (void *)-1, (void *)(1ull << 62)};
    char got[5] = "";
    struct iovec in[] = {{got + 2, 2}, {got, 2}}, out[] = {{"a", 1}, {"bcd", 3}};
    for (int i = 0; i < 3; i++) {
        OK(fi_trecv(it.ep, got, 4, NULL, ANY, 0, 0, contexts[i]) || fi_cancel(&it.ep->fid, contexts[i]));
        struct fi_cq_err_entry error = next_error(it.cq);
        EXPECT(error.err == FI_ECANCELED && error.op_context == contexts[i] && error.flags == (FI_RECV | FI_TAGGED));
        OK(fi_trecvv(it.ep, in, NULL, 2, ANY, 0, 0, contexts[i]));
        OK(fi_tsendv(it.ep, out, NULL, 2, meet(&it, it.ep), 0, contexts[i]));
        EXPECT(next_entry(it.cq).op_context == contexts[i] && next_entry(it.cq).op_context == contexts[i]);
        OK(strcmp(got, "cdab"));
    }
}

CASE(a_peek_misses_finds_claims_and_discards) {
    struct node a = open_node(FI_TAGGED), b = open_node(FI_TAGGED);
    struct fi_context context;
    char got[4] = "";
    struct fi_msg_tagged wanted = {&(struct iovec){got, 3}, NULL, 1, ANY, 0, ~0ull, &context};
    OK(fi_trecvmsg(b.ep, &wanted, FI_PEEK));
    IS(next_error(b.cq).err, FI_ENOMSG);
    for (int tag = 1; tag <= 3; tag++) OK(fi_tsend(a.ep, "abc", 3, NULL, meet(&a, b.ep), tag, NULL)), next_entry(a.cq);
    const uint64_t flags[] = {FI_PEEK, FI_PEEK | FI_DISCARD, FI_PEEK | FI_CLAIM, FI_CLAIM | FI_DISCARD, FI_PEEK | FI_CLAIM, FI_CLAIM};
    for (int i = 0; i < 6; i++) {
        OK(got[0] || fi_trecvmsg(b.ep, &wanted, flags[i]));
        struct fi_cq_tagged_entry entry = next_entry(b.cq);
        EXPECT(entry.tag == 1 + i / 2 && entry.len == 3 && entry.op_context == &context);
    }
    OK(strcmp(got, "abc"));
    IS(fi_trecvmsg(b.ep, &wanted, FI_CLAIM), -FI_EINVAL);
}

CASE(selective_completion_still_counts_and_still_reports_a_release) {
    struct node it = open_domain(hints_for(FI_EP_RDM, FI_MSG | FI_MULTI_RECV));
    struct fid_cntr *counter = open_counter(&it);
    char got[9] = "";
    struct iovec out[] = {{"a", 1}, {"b", 1}};
    it.ep = bound_endpoint(&it, FI_SELECTIVE_COMPLETION);
    OK(fi_ep_bind(it.ep, &counter->fid, FI_SEND | FI_RECV) || fi_enable(it.ep));
    OK(fi_setopt(&it.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){3}, sizeof(size_t)));
    OK(fi_recvmsg(it.ep, &(struct fi_msg){&(struct iovec){got, 8}, NULL, 1, ANY, got}, FI_MULTI_RECV));
    for (int i = 0; i < 1000; i++) OK(fi_sendv(it.ep, out, NULL, 2, meet(&it, it.ep), NULL));
    OK(fi_cntr_wait(counter, 1003, PATIENCE));
    IS(fi_cntr_wait(counter, 1004, 10), -FI_ETIMEDOUT);
    IS(next_entry(it.cq).flags, FI_MULTI_RECV);
    OK(strcmp(got, "ababab"));
    OK(fi_sendmsg(it.ep, &(struct fi_msg){out, NULL, 2, 0, out}, FI_COMPLETION | FI_INJECT));
    EXPECT(next_entry(it.cq).op_context == out);
    IS(fi_cq_read(it.cq, NULL, 0), -FI_EAGAIN);
}

CASE(endpoints_share_a_receive_context_that_was_filled_before_them) {
    struct node a = open_node(FI_MSG), b = open_domain(hints_for(FI_EP_RDM, FI_MSG));
    struct fid_ep *shared;
    struct fid_stx *transmits;
    char got[3] = "";
    OK(fi_srx_context(b.domain, NULL, &shared, NULL) || fi_stx_context(b.domain, NULL, &transmits, NULL));
    OK(fi_setopt(&shared->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){1}, sizeof(size_t)));
    OK(fi_recvmsg(shared, &(struct fi_msg){&(struct iovec){got, 2}, NULL, 1, ANY}, FI_MULTI_RECV));
    for (int i = 0; i < 2; i++) {
        b.ep = bound_endpoint(&b, 0);
        OK(fi_ep_bind(b.ep, &shared->fid, 0) || fi_ep_bind(b.ep, &transmits->fid, 0) || fi_enable(b.ep));
        OK(fi_inject(a.ep, &"xy"[i], 1, meet(&a, b.ep)));
        EXPECT(next_entry(b.cq).buf == got + i);
    }
    IS(next_entry(b.cq).flags, FI_MULTI_RECV);
    OK(strcmp(got, "xy"));
    IS(fi_close(&shared->fid), -FI_EBUSY);
}

CASE(a_length_that_no_message_has_is_refused) {
    struct node a = open_node(FI_MSG);
    IS(fi_send(a.ep, "12345678", (1ULL << 56) + 8, NULL, meet(&a, a.ep), NULL), -FI_EMSGSIZE);
}

CASE(removing_an_address_spares_what_is_under_way) {
    struct node a = open_node(FI_MSG), b = open_node(FI_MSG);
    static char large[1 << 20];
    fi_addr_t to = meet(&a, b.ep);
    OK(fi_send(a.ep, large, sizeof large, NULL, to, NULL) || fi_av_remove(a.av, &to, 1, 0));
    IS(fi_inject(a.ep, "", 0, to), -FI_EINVAL);
    OK(fi_recv(b.ep, large, sizeof large, NULL, ANY, NULL));
    IS(next_entry(b.cq).len, sizeof large);
    next_entry(a.cq);
    IS(meet(&a, a.ep), to);
}

static long resident_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

CASE(large_limits_cost_memory_only_when_they_are_used) {
    struct fi_info *info;
    OK(look_up(hints_for(FI_EP_RDM, FI_TAGGED), NULL, NULL, 0, &info));
    long before = resident_kib();
    struct node a = open_node(FI_TAGGED), b = open_node(FI_TAGGED);
    meet(&a, b.ep);
    EXPECT(resident_kib() - before < 16 << 10);
}

CASE(three_hundred_thousand_messages_or_receives_can_wait) {
    enum { MANY = 300000 };
    static int got[MANY];
    struct node a = open_node(FI_TAGGED), b = open_node(FI_TAGGED);
    fi_addr_t to = meet(&a, b.ep);
    /* First the messages wait, and then the receives do. */
    for (int round = 0; round < 2; round++) {
        for (int i = 0; round == 1 && i < MANY; i++) OK(fi_trecv(b.ep, &got[i], 4, NULL, ANY, MANY - 1 - i, 0, NULL));
        for (int i = 0; i < MANY; i++) OK(fi_tinject(a.ep, &(int){i + round}, 4, to, i));
        OK(fi_tsend(a.ep, NULL, 0, NULL, to, MANY, NULL)), next_entry(a.cq);
        for (int i = 0; round == 0 && i < MANY; i++) OK(fi_trecv(b.ep, &got[i], 4, NULL, ANY, MANY - 1 - i, 0, NULL));
        for (int i = 0; i < MANY; i++) next_entry(b.cq);
        for (int i = 0; i < MANY; i++) IS(got[i], MANY - 1 - i + round);
    }
}

CASE(a_peer_that_computes_past_the_silence_limit_is_not_dead) {
    setenv("FI_BAREWIRE_SILENCE_LIMIT", "2", 1);
    struct node a = open_node(FI_MSG), b = open_node(FI_MSG);
    static char large[1 << 20];
    OK(fi_send(a.ep, large, sizeof large, NULL, meet(&a, b.ep), NULL));
    IS(fi_cq_sread(a.cq, large, 1, NULL, 2500), -FI_EAGAIN);
    OK(fi_recv(b.ep, large, sizeof large, NULL, ANY, NULL));
    next_entry(a.cq);
}

CASE(a_descriptor_wakes_for_an_entry_or_a_signal) {
    struct node a = open_node(FI_MSG), b = open_node(FI_MSG);
    struct fid *fids[] = {&b.cq->fid};
    int descriptor;
    OK(fi_control(fids[0], FI_GETWAIT, &descriptor));
    for (int i = 0; i < 20; i++) {
        OK(fi_recv(b.ep, NULL, 0, NULL, ANY, NULL) || fi_trywait(b.fabric, fids, 1) || is_readable(descriptor, i % 4));
        OK(fi_inject(a.ep, "", 0, meet(&a, b.ep)));
        EXPECT(is_readable(descriptor, PATIENCE));
        IS(fi_trywait(b.fabric, fids, 1), -FI_EAGAIN);
        next_entry(b.cq);
    }
    OK(fi_trywait(b.fabric, fids, 1) || fi_cq_signal(b.cq));
    EXPECT(is_readable(descriptor, 0));
    IS(fi_cq_sread(b.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1), -FI_EAGAIN);
}

enum { THREADS = 4, TURNS = 5000 };
static struct node shared;
static int received[THREADS][TURNS];

static void *exchange(void *argument) {
    long thread = (long)argument;
    for (int i = 0; i < TURNS; i++) {
        OK(fi_trecv(shared.ep, &received[thread][i], 4, NULL, ANY, thread, 0, NULL));
        OK(fi_tinject(shared.ep, &i, 4, 0, thread));
        next_entry(shared.cq);
    }
    return NULL;
}

CASE(threads_share_an_endpoint_and_its_queue) {
    pthread_t threads[THREADS];
    shared = open_node(FI_TAGGED);
    meet(&shared, shared.ep);
    for (long i = 1; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, exchange, (void *)i));
    exchange(0);
    for (int i = 1; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS * TURNS; i++) IS(received[i / TURNS][i % TURNS], i % TURNS);
}
