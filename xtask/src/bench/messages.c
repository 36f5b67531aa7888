/*
 * Tagged messages of 8 bytes between two endpoints of one process, for callgrind to count:
 *
 *     messages inject|send AT_ONCE ROUNDS
 *
 * Each round moves BURST messages, AT_ONCE at a time, to receives that were posted first. A send is
 * waited for, and an inject is not. Only what runs under `exchange` is counted.
 *
 * It is built on UCX if UCX is defined. Otherwise it is built on libfabric, and FI_PROVIDER picks the
 * provider.
 */

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BURST 32
#define TAG 1
#define CHECK(holds) ((holds) ? (void)0 : fail(#holds))

static const uint64_t payload = 0x0707070707070707;
/* The first member of a receive is room for libfabric's context. */
static struct receive {
	void *context[8];
	uint64_t bytes;
} receives[BURST];
/* The receives that have completed and have yet to be posted again, and the sends that have not. */
static struct receive *done[BURST];
static int done_count, pending_sends;

static void fail(const char *what)
{
	fprintf(stderr, "failed: %s\n", what);
	exit(1);
}

#ifdef UCX

#include <ucp/api/ucp.h>

static ucp_worker_h sender, receiver;
static ucp_ep_h peer;

static void open_ends(void)
{
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG };
	ucp_worker_params_t mode = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_SINGLE,
	};
	ucp_context_h context;
	ucp_address_t *address;
	size_t len;
	CHECK(ucp_init(&features, NULL, &context) == UCS_OK);
	CHECK(ucp_worker_create(context, &mode, &sender) == UCS_OK);
	CHECK(ucp_worker_create(context, &mode, &receiver) == UCS_OK);
	CHECK(ucp_worker_get_address(receiver, &address, &len) == UCS_OK);
	ucp_ep_params_t to = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address };
	CHECK(ucp_ep_create(sender, &to, &peer) == UCS_OK);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *receive)
{
	CHECK(status == UCS_OK && info->length == sizeof(payload));
	done[done_count++] = receive;
	ucp_request_free(request);
}

static void on_sent(void *request, ucs_status_t status, void *unused)
{
	(void)unused;
	CHECK(status == UCS_OK);
	pending_sends--;
	ucp_request_free(request);
}

static void post_receive(struct receive *receive)
{
	ucp_request_param_t options = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
				UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
		.cb.recv = on_received,
		.user_data = receive,
	};
	CHECK(!UCS_PTR_IS_ERR(ucp_tag_recv_nbx(receiver, &receive->bytes, sizeof(payload), TAG, -1, &options)));
}

/* UCX completes a short send in the call, so it has no use for an inject. */
static bool post_send(bool injects)
{
	(void)injects;
	static const ucp_request_param_t options = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = on_sent };
	void *request = ucp_tag_send_nbx(peer, &payload, sizeof(payload), TAG, &options);
	CHECK(!UCS_PTR_IS_ERR(request));
	pending_sends += request != NULL;
	return true;
}

static void poll_sender(void)
{
	ucp_worker_progress(sender);
}

static void poll_receiver(void)
{
	ucp_worker_progress(receiver);
}

#else

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

static struct end {
	struct fid_ep *endpoint;
	struct fid_cq *queue;
	struct fid_av *addresses;
} sender, receiver;
static fi_addr_t peer;

static void open_end(struct end *end)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == 0);
	CHECK(strcmp(info->fabric_attr->prov_name, getenv("FI_PROVIDER")) == 0);

	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_cq_attr queue = { .size = 4 * BURST, .format = FI_CQ_FORMAT_TAGGED };
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
	CHECK(fi_domain(fabric, info, &domain, NULL) == 0);
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &end->addresses, NULL) == 0);
	CHECK(fi_cq_open(domain, &queue, &end->queue, NULL) == 0);
	CHECK(fi_endpoint(domain, info, &end->endpoint, NULL) == 0);
	CHECK(fi_ep_bind(end->endpoint, &end->addresses->fid, 0) == 0);
	CHECK(fi_ep_bind(end->endpoint, &end->queue->fid, FI_TRANSMIT | FI_RECV) == 0);
	CHECK(fi_enable(end->endpoint) == 0);
}

static void close_ends(void)
{
	fi_close(&sender.endpoint->fid);
	fi_close(&receiver.endpoint->fid);
}

static void open_ends(void)
{
	char name[256];
	size_t len = sizeof(name);
	open_end(&sender);
	open_end(&receiver);
	atexit(close_ends);
	CHECK(fi_getname(&receiver.endpoint->fid, name, &len) == 0);
	CHECK(fi_av_insert(sender.addresses, name, 1, &peer, 0, NULL) == 1);
}

static void post_receive(struct receive *receive)
{
	CHECK(fi_trecv(receiver.endpoint, &receive->bytes, sizeof(payload), NULL, FI_ADDR_UNSPEC, TAG, 0, receive) == 0);
}

static bool post_send(bool injects)
{
	static struct fi_context2 contexts[BURST];
	long status = injects ? fi_tinject(sender.endpoint, &payload, sizeof(payload), peer, TAG) :
				fi_tsend(sender.endpoint, &payload, sizeof(payload), NULL, peer, TAG, &contexts[pending_sends]);
	if (status == -FI_EAGAIN)
		return false;
	CHECK(status == 0);
	pending_sends += !injects;
	return true;
}

static long read_queue(struct end *end, struct fi_cq_tagged_entry *entries)
{
	long count = fi_cq_read(end->queue, entries, BURST);
	CHECK(count > 0 || count == -FI_EAGAIN);
	return count > 0 ? count : 0;
}

static void poll_sender(void)
{
	struct fi_cq_tagged_entry entries[BURST];
	pending_sends -= read_queue(&sender, entries);
}

static void poll_receiver(void)
{
	struct fi_cq_tagged_entry entries[BURST];
	for (long count = read_queue(&receiver, entries), at = 0; at < count; at++) {
		CHECK(entries[at].len == sizeof(payload));
		done[done_count++] = entries[at].op_context;
	}
}

#endif

/* Both ends are polled, since a program cannot know that either has nothing to do. */
static int poll_ends(void)
{
	poll_sender();
	poll_receiver();
	int count = done_count;
	while (done_count > 0) {
		struct receive *receive = done[--done_count];
		CHECK(receive->bytes == payload);
		receive->bytes = 0;
		post_receive(receive);
	}
	return count;
}

static inline void move(bool injects, int at_once, long rounds)
{
	for (long turn = 0; turn < rounds * BURST / at_once; turn++) {
		int left = at_once;
		for (int sent = 0; sent < at_once; sent++)
			while (!post_send(injects))
				left -= poll_ends();
		while (left > 0)
			left -= poll_ends();
		while (pending_sends > 0)
			poll_sender();
	}
}

__attribute__((noipa)) static void exchange(bool injects, int at_once, long rounds)
{
	move(injects, at_once, rounds);
}

int main(int count, char **words)
{
	CHECK(count == 4);
	bool injects = strcmp(words[1], "inject") == 0;
	int at_once = atoi(words[2]);
	CHECK(at_once > 0 && BURST % at_once == 0);
	open_ends();
	for (int at = 0; at < BURST; at++)
		post_receive(&receives[at]);
	/* Connecting takes a number of polls that varies. */
	move(injects, at_once, 32);
	exchange(injects, at_once, atol(words[3]));
}
