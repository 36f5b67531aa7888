/* Who may call, and what a close, an exit or a cancel may lose. */

#include "rig.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/wait.h>

#define ANY FI_ADDR_UNSPEC

/* What anyone can see of an endpoint: its IP address and its port. */
static fi_addr_t guess(struct node *node, struct fid_ep *to) {
    struct sockaddr_in name;
    fi_addr_t address;
    OK(fi_getname(&to->fid, &name, &(size_t){sizeof name}));
    name = (struct sockaddr_in){AF_INET, name.sin_port, name.sin_addr};
    IS(fi_av_insert(node->av, &name, 1, &address, 0, NULL), 1);
    return address;
}

static void keeps_strangers_out(void) {
    struct node rank = open_node(FI_TAGGED | FI_RMA), stranger = open_node(FI_TAGGED | FI_RMA), member = open_node(FI_TAGGED);
    char window[] = "secret", seen[7] = "", got[7] = "";
    struct fid_mr *region;
    OK(fi_mr_reg(rank.domain, window, 6, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0x1f0, 0, &region, NULL));
    OK(fi_trecv(rank.ep, got, 6, NULL, ANY, 0, 0, NULL));
    fi_addr_t victim = guess(&stranger, rank.ep);
    OK(fi_read(stranger.ep, seen, 6, NULL, victim, 0, 0x1f0, NULL) || fi_write(stranger.ep, "broken", 6, NULL, victim, 0, 0x1f0, NULL));
    OK(fi_tsend(stranger.ep, "forged", 6, NULL, victim, 0, NULL));
    for (int i = 0; i < 3; i++) IS(next_error(stranger.cq).err, FI_EKEYREJECTED);
    OK(fi_tinject(member.ep, "honest", 6, meet(&member, rank.ep), 0));
    next_entry(rank.cq);
    OK(seen[0] || strcmp(window, "secret") || strcmp(got, "honest"));
}

CASE(a_stranger_is_refused_through_shared_memory) { keeps_strangers_out(); }

CASE(a_stranger_is_refused_by_the_network) {
    setenv("FI_BAREWIRE_SHM", "off", 1);
    keeps_strangers_out();
}

CASE(each_address_format_has_the_secret) {
    const uint32_t formats[] = {FI_SOCKADDR_IN6, FI_ADDR_STR};
    for (int i = 0; i < 2; i++) {
        struct fi_info *hints = hints_for(FI_EP_RDM, FI_MSG);
        hints->addr_format = formats[i];
        struct node a = open_domain(hints), b = open_domain(hints);
        OK(fi_enable(a.ep = bound_endpoint(&a, 0)) || fi_enable(b.ep = bound_endpoint(&b, 0)));
        OK(fi_send(a.ep, "x", 1, NULL, meet(&a, b.ep), NULL));
        next_entry(a.cq);
    }
}

/* An endpoint whose `fi_info` got `key` after `fi_getinfo`. */
static struct node with_key(char *key) {
    struct node it = open_domain(hints_for(FI_EP_RDM, FI_MSG));
    it.info->ep_attr->auth_key = (uint8_t *)key, it.info->ep_attr->auth_key_size = strlen(key);
    OK(fi_enable(it.ep = bound_endpoint(&it, 0)));
    return it;
}

CASE(an_auth_key_is_a_job_key) {
    struct fi_info *hints = hints_for(FI_EP_RDM, FI_MSG);
    hints->domain_attr->auth_key = (uint8_t *)strdup("ours"), hints->domain_attr->auth_key_size = 4;
    struct node server = with_key("ours"), member = open_domain(hints), other = with_key("theirs"), keyless = open_node(FI_MSG);
    OK(fi_enable(member.ep = bound_endpoint(&member, 0)) || fi_send(member.ep, "x", 1, NULL, guess(&member, server.ep), NULL));
    next_entry(member.cq);
    OK(fi_send(other.ep, "x", 1, NULL, meet(&other, server.ep), NULL) || fi_send(keyless.ep, "x", 1, NULL, meet(&keyless, server.ep), NULL));
    EXPECT(next_error(other.cq).err == FI_EKEYREJECTED && next_error(keyless.cq).err == FI_EKEYREJECTED);
}

CASE(the_provider_picks_keys_where_the_hints_let_it) {
    struct fi_info *hints = hints_for(FI_EP_RDM, FI_RMA);
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
    struct node it = open_domain(hints);
    struct fid_mr *region;
    IS(it.info->domain_attr->mr_mode, FI_MR_PROV_KEY);
    OK(fi_mr_reg(it.domain, &it, sizeof it, FI_REMOTE_READ, 0, 5, 0, &region, NULL));
    EXPECT(fi_mr_key(region) != 5);
    hints->caps |= FI_RMA_EVENT;
    IS(open_domain(hints).info->domain_attr->mr_mode, 0);
}

/* A child injects to this process while that is stopped, and then ends as `closes` says. */
static void delivers_to_a_stopped_receiver(int closes) {
    int names[2], status;
    char name[64], bytes[256] = "";
    OK(pipe(names));
    pid_t receiver = fork();
    if (receiver == 0) {
        struct node it = open_node(FI_TAGGED);
        OK(fi_getname(&it.ep->fid, name, &(size_t){sizeof name}));
        IS(write(names[1], name, sizeof name), sizeof name);
        raise(SIGSTOP);
        for (int tag = 0; tag < 1000; tag++) OK(fi_trecv(it.ep, bytes, 256, NULL, ANY, 0, ~0ull, NULL)), IS(next_entry(it.cq).tag, tag);
        _exit(0);
    }
    IS(read(names[0], name, sizeof name), sizeof name);
    waitpid(receiver, &status, WUNTRACED);
    if (fork() == 0) {
        struct node it = open_node(FI_TAGGED);
        IS(fi_av_insert(it.av, name, 1, NULL, 0, NULL), 1);
        for (int tag = 0; tag < 1000; tag++) OK(fi_tinject(it.ep, bytes, 256, 0, tag));
        if (closes) OK(fi_close(&it.ep->fid) || fi_close(&it.av->fid) || fi_close(&it.cq->fid) || fi_close(&it.domain->fid));
        exit(0);
    }
    sleep(4);
    kill(receiver, SIGCONT);
    while (wait(&status) > 0) OK(status);
}

CASE(injects_arrive_after_a_close_and_an_exit) { delivers_to_a_stopped_receiver(1); }

CASE(injects_arrive_after_an_exit_with_no_close) {
    setenv("FI_BAREWIRE_SHM", "off", 1);
    delivers_to_a_stopped_receiver(0);
}

CASE(a_send_waits_for_its_match_and_can_be_cancelled) {
    struct node a = open_node(FI_TAGGED), b = open_node(FI_TAGGED);
    char got[3];
    struct fi_msg_tagged send = {&(struct iovec){"abc", 3}, NULL, 1, meet(&a, b.ep), 1, 0, &a};
    OK(fi_tsendmsg(a.ep, &send, FI_MATCH_COMPLETE) || fi_tinject(a.ep, "def", 3, send.addr, 2) || fi_cancel(&a.ep->fid, NULL));
    IS(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 50), -FI_EAGAIN);
    OK(fi_trecv(b.ep, got, 3, NULL, ANY, 1, 0, NULL));
    EXPECT(next_entry(a.cq).op_context == &a);

    OK(fi_tsendmsg(a.ep, &send, FI_MATCH_COMPLETE));
    IS(fi_cq_sread(a.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 50), -FI_EAGAIN);
    OK(fi_cancel(&a.ep->fid, &a));
    struct fi_cq_err_entry error = next_error(a.cq);
    EXPECT(error.err == FI_ECANCELED && error.op_context == &a);
    EXPECT(strstr(fi_cq_strerror(a.cq, error.prov_errno, NULL, NULL, 0), "may have taken effect"));
}
