/* Hints, addresses, the life cycle of objects, and connections. */

#include "rig.h"

#include <arpa/inet.h>
#include <sys/wait.h>

CASE(a_hint_that_cannot_be_met_is_refused) {
    struct fi_info *info, *hints;
#define REFUSED(field, value) \
    hints = hints_for(FI_EP_RDM, FI_MSG), hints->field = value; \
    IS(look_up(hints, NULL, NULL, 0, &info), -FI_ENODATA)
    REFUSED(caps, FI_MSG | FI_MULTICAST);
    REFUSED(addr_format, FI_SOCKADDR_IB);
    REFUSED(tx_attr->msg_order, FI_ORDER_RAR);
    REFUSED(tx_attr->comp_order, FI_ORDER_STRICT);
    REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->inject_size, 257);
    REFUSED(rx_attr->iov_limit, 5);
    REFUSED(ep_attr->rx_ctx_cnt, 2);
    REFUSED(ep_attr->protocol, FI_PROTO_UDP);
    REFUSED(domain_attr->cq_data_size, 9);
    REFUSED(domain_attr->name, strdup("nonesuch"));
    REFUSED(fabric_attr->name, strdup("nonesuch"));
}

CASE(only_what_is_asked_for_is_given) {
    struct fi_info *info, *hints = hints_for(FI_EP_RDM, FI_TAGGED | FI_SEND);
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR;
    OK(look_up(hints, "localhost", "7000", 0, &info));
    IS(info->caps, FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM);
    IS(info->domain_attr->threading, FI_THREAD_DOMAIN);
    IS(info->domain_attr->mr_mode | info->domain_attr->av_type | info->mode, 0);
    IS(ntohs(((struct sockaddr_in *)info->dest_addr)->sin_port), 7000);
    EXPECT(info->next == NULL);
}

CASE(each_address_format_carries_a_message) {
    const uint32_t formats[] = {FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_ADDR_STR};
    const char *starts[] = {"fi_sockaddr_in://127.0.0.1:", "fi_sockaddr_in6://[::1]:", "fi_sockaddr_in://127.0.0.1:"};
    for (int i = 0; i < 6; i++) {
        struct fi_info *hints = hints_for(i < 3 ? FI_EP_RDM : FI_EP_DGRAM, FI_MSG | FI_SOURCE);
        hints->addr_format = formats[i % 3];
        struct node it = open_domain(hints);
        char name[64], text[64], got[3] = "";
        size_t len = 1;
        fi_addr_t source;
        OK(fi_enable(it.ep = bound_endpoint(&it, 0)));
        IS(fi_getname(&it.ep->fid, name, &len), -FI_ETOOSMALL);
        OK(fi_getname(&it.ep->fid, name, &len));
        EXPECT(strstr(fi_av_straddr(it.av, name, text, &(size_t){sizeof text}), starts[i % 3]) == text);
        IS(fi_av_insertsvc(it.av, text, NULL, NULL, 0, NULL), 1);
        OK(fi_recv(it.ep, got, 2, NULL, FI_ADDR_UNSPEC, NULL));
        OK(fi_inject(it.ep, "hi", 2, 0));
        IS(fi_cq_sreadfrom(it.cq, &(struct fi_cq_tagged_entry){0}, 1, &source, NULL, PATIENCE), 1);
        EXPECT(source == 0 && strcmp(got, "hi") == 0);
    }
}

CASE(the_life_cycle_is_enforced) {
    struct node it = open_domain(hints_for(FI_EP_RDM, FI_MSG));
    OK(fi_endpoint(it.domain, it.info, &it.ep, NULL));
    IS(fi_enable(it.ep), -FI_ENOCQ);
    OK(fi_ep_bind(it.ep, &it.cq->fid, FI_TRANSMIT | FI_RECV));
    IS(fi_ep_bind(it.ep, &it.cq->fid, FI_RECV), -FI_EINVAL);
    IS(fi_enable(it.ep), -FI_ENOAV);
    IS(fi_recv(it.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
    OK(fi_ep_bind(it.ep, &it.av->fid, 0));
    OK(fi_enable(it.ep));
    IS(fi_inject(it.ep, "", 0, 5), -FI_EINVAL);
    IS(fi_send(it.ep, NULL, 1, NULL, meet(&it, it.ep), NULL), -FI_EINVAL);
    IS(fi_inject(it.ep, (char[257]){0}, 257, 0), -FI_EMSGSIZE);
    for (int i = 0; i < 1000; i++) OK(fi_recv(it.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    struct fid *fids[] = {&it.cq->fid, &it.av->fid, &it.domain->fid, &it.fabric->fid};
    for (int i = 0; i < 4; i++) IS(fi_close(fids[i]), -FI_EBUSY);
    OK(fi_close(&it.ep->fid));
    IS(fi_cq_read(it.cq, NULL, 0), -FI_EAGAIN);
    for (int i = 0; i < 4; i++) OK(fi_close(fids[i]));
}

CASE(no_table_has_a_hole_and_what_is_unsupported_says_so) {
    struct node it = open_node(FI_MSG);
    void *tables[] = {
        it.fabric->fid.ops, it.fabric->ops, it.domain->ops, it.domain->mr, it.av->ops, it.cq->ops,
        it.ep->fid.ops, it.ep->ops, it.ep->cm, it.ep->msg, it.ep->rma, it.ep->tagged, it.ep->atomic,
        it.ep->collective, open_counter(&it)->ops,
    };
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (size_t *table = tables[i], at = 1; at < table[0] / sizeof *table; at++) EXPECT(table[at]);
    IS(fi_scalable_ep(it.domain, it.info, &it.ep, NULL), -FI_ENOSYS);
    IS(fi_control(&it.ep->fid, FI_QUEUE_WORK, NULL), -FI_ENOSYS);
    IS(fi_setopt(&it.ep->fid, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &(size_t){1}, 8), -FI_ENOPROTOOPT);
    IS(fi_atomicvalid(it.ep, FI_FLOAT, FI_BOR, &(size_t){0}), -FI_EOPNOTSUPP);
}

CASE(a_child_that_closes_and_exits_leaves_its_parent_alone) {
    struct node it = open_node(FI_MSG);
    int status;
    OK(fi_inject(it.ep, "", 0, meet(&it, it.ep)));
    if (fork() == 0) exit(fi_close(&it.ep->fid));
    EXPECT(wait(&status) > 0 && status == 0);
    OK(fi_inject(it.ep, "", 0, 0));
    for (int i = 0; i < 2; i++) OK(fi_recv(it.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL)), next_entry(it.cq);
}

/* An fi_eq_cm_entry, with room for its data. */
struct event { struct { fid_t fid; struct fi_info *info; } head; char data[8]; };

static struct event next_event(struct fid_eq *eq, uint32_t wanted, const char *data) {
    struct event event;
    uint32_t number;
    IS(fi_eq_sread(eq, &number, &event, sizeof event, PATIENCE, 0), sizeof event.head + strlen(data));
    IS(number, wanted);
    OK(memcmp(event.data, data, strlen(data)));
    return event;
}

static struct fid_ep *unconnected(struct node *node, struct fid_eq *eq) {
    struct fid_ep *ep = bound_endpoint(node, 0);
    OK(fi_ep_bind(ep, &eq->fid, 0));
    return ep;
}

CASE(a_connection_is_rejected_then_accepted_then_shut_down) {
    struct node server = open_domain(hints_for(FI_EP_MSG, FI_MSG)), client = open_domain(server.info);
    struct fi_eq_attr attr = {.wait_obj = FI_WAIT_FD};
    struct fi_eq_err_entry error = {0};
    struct fid_eq *heard, *told;
    struct fid_pep *listener;
    struct sockaddr_in name, accepted;
    int descriptor;
    OK(fi_eq_open(server.fabric, &attr, &heard, NULL) || fi_eq_open(client.fabric, &attr, &told, NULL));
    OK(fi_passive_ep(server.fabric, server.info, &listener, NULL));
    OK(fi_pep_bind(listener, &heard->fid, 0) || fi_listen(listener));
    OK(fi_getname(&listener->fid, &name, &(size_t){sizeof name}));
    OK(fi_control(&heard->fid, FI_GETWAIT, &descriptor) || fi_trywait(server.fabric, (struct fid *[]){&heard->fid}, 1));

    IS(fi_connect(unconnected(&client, told), &name, (char[249]){0}, 249), -FI_EINVAL);
    OK(fi_connect(unconnected(&client, told), &name, "first", 5));
    EXPECT(is_readable(descriptor, PATIENCE));
    OK(fi_reject(listener, next_event(heard, FI_CONNREQ, "first").head.info->handle, "no", 2));
    IS(fi_eq_sread(told, &(uint32_t){0}, NULL, 0, PATIENCE, 0), -FI_EAVAIL);
    IS(fi_eq_readerr(told, &error, 0), sizeof error);
    EXPECT(error.err == FI_ECONNREFUSED && error.err_data_size == 2 && memcmp(error.err_data, "no", 2) == 0);

    OK(fi_connect(client.ep = unconnected(&client, told), &name, NULL, 0));
    server.info = next_event(heard, FI_CONNREQ, "").head.info;
    OK(strcmp(server.info->fabric_attr->prov_name, "barewire"));
    OK(fi_accept(server.ep = unconnected(&server, heard), "yes", 3));
    EXPECT(next_event(heard, FI_CONNECTED, "").head.fid == &server.ep->fid);
    EXPECT(next_event(told, FI_CONNECTED, "yes").head.fid == &client.ep->fid);
    OK(fi_getname(&server.ep->fid, &accepted, &(size_t){sizeof accepted}) || memcmp(&accepted, &name, sizeof name));
    OK(fi_close(&listener->fid));
    OK(fi_injectdata(client.ep, "", 0, 9, 0) || fi_recv(server.ep, NULL, 1024, NULL, 0, NULL));
    IS(next_entry(server.cq).data, 9);

    OK(fi_shutdown(client.ep, 0));
    next_event(told, FI_SHUTDOWN, ""), next_event(heard, FI_SHUTDOWN, "");
    OK(fi_shutdown(server.ep, 0));
    IS(fi_eq_sread(heard, &(uint32_t){0}, NULL, 0, 10, 0), -FI_EAGAIN);
}
