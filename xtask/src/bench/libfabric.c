/*
 * What `barewire perf --op tagged` does, on libfabric's reliable endpoint. FI_PROVIDER picks the
 * provider. Both sides take the same test:
 *
 *     libfabric listen|connect OWN_IP PEER_IP SERVICE lat|rate|bw SIZE SECONDS
 *
 * On the shm provider the two IPs are only names. There it does what ucx_perftest does, which is the
 * fastest: it uses one buffer for every message, and injects what it can.
 *
 * The client prints its result as perf does. The time leaves out the connection and a warm-up, and runs
 * until the server has said that it has every message.
 */

#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A stream has at most this many messages under way, and this many bytes. */
#define WINDOW 1000
#define WINDOW_BYTES (4 << 20)
#define WARM_UP 0.02

enum tag { DATA, END };

struct buffer {
	struct fi_context2 context;
	char *bytes;
};

static struct fid_ep *endpoint;
static struct fid_cq *completions;
static fi_addr_t peer;
static size_t size, longest_inject, window;
static struct buffer buffers[2 * WINDOW], *spare[WINDOW];
static size_t spares;
static bool is_shm;
/* How many messages have come with each tag. */
static unsigned long received[END + 1];

#define CHECK(call) check(call, #call)
/* Repeats a post until there is room for it. */
#define POST(call)                                            \
	for (long status; (status = (call)) != 0; progress()) \
		check(status == -FI_EAGAIN ? 0 : status, #call)

static void check(long status, const char *call)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror(-status));
		exit(1);
	}
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void expect(struct buffer *buffer)
{
	CHECK(fi_trecv(endpoint, buffer->bytes, size, NULL, FI_ADDR_UNSPEC, DATA, 0, buffer));
}

static void expect_end(void)
{
	static struct fi_context2 context;
	CHECK(fi_trecv(endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, END, 0, &context));
}

static void progress(void)
{
	struct fi_cq_tagged_entry entries[64];
	long count = fi_cq_read(completions, entries, 64);
	CHECK(count == -FI_EAGAIN ? 0 : count);
	for (struct fi_cq_tagged_entry *done = entries; done < entries + count; done++) {
		if (done->flags & FI_SEND) {
			spare[spares++] = done->op_context;
			continue;
		}
		received[done->tag]++;
		if (done->tag == DATA)
			expect(done->op_context);
		else
			expect_end();
	}
}

static void send_with_buffer(uint64_t flags)
{
	while (spares == 0)
		progress();
	struct buffer *buffer = spare[--spares];
	struct iovec part = { buffer->bytes, size };
	struct fi_msg_tagged message = {
		.msg_iov = &part, .iov_count = 1, .addr = peer, .tag = DATA, .context = buffer,
	};
	POST(fi_tsendmsg(endpoint, &message, FI_COMPLETION | flags));
}

static void send_alone(void)
{
	if (size <= longest_inject) {
		POST(fi_tinject(endpoint, buffers[0].bytes, size, peer, DATA));
	} else {
		send_with_buffer(0);
	}
}

static void say_end(void)
{
	POST(fi_tinject(endpoint, NULL, 0, peer, END));
}

/* Runs until it is killed. */
static void serve(bool is_ping_pong)
{
	unsigned long echoed = 0, ended = 0;
	fputs("ready\n", stderr);
	for (;;) {
		progress();
		for (; is_ping_pong && echoed < received[DATA]; echoed++)
			send_alone();
		for (; ended < received[END]; ended++)
			say_end();
	}
}

/* Waits until the server has every message so far. */
static void catch_up(void)
{
	unsigned long ended = received[END];
	while (spares < window)
		progress();
	for (say_end(); received[END] == ended;)
		progress();
}

/* Gives messages a second, or round trips. */
static double measure(bool is_ping_pong, double seconds)
{
	unsigned long count = 0;
	double start = now();
	do {
		if (is_ping_pong) {
			unsigned long before = received[DATA];
			for (send_alone(), count++; received[DATA] == before;)
				progress();
		} else {
			for (size_t left = spares; left > 0; left--, count++) {
				if (is_shm)
					send_alone();
				else
					send_with_buffer(left > 1 ? FI_MORE : 0);
			}
			/* Short sends complete at once on shm, which then crawls if they outrun the receives. */
			if (is_shm && size <= longest_inject)
				catch_up();
			else
				progress();
		}
	} while (now() - start < seconds);
	catch_up();
	return count / (now() - start);
}

static void open_endpoint(const char *own_ip, const char *peer_ip, const char *service)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->addr_format = is_shm ? FI_ADDR_STR : FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	CHECK(fi_getinfo(FI_VERSION(1, 17), own_ip, service, FI_SOURCE, hints, &info));
	if (strcmp(info->fabric_attr->prov_name, getenv("FI_PROVIDER")) != 0)
		check(-FI_ENODATA, info->fabric_attr->prov_name);
	longest_inject = info->tx_attr->inject_size;

	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *addresses;
	struct fi_cq_attr queue = { .size = 4 * WINDOW, .format = FI_CQ_FORMAT_TAGGED };
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &addresses, NULL));
	CHECK(fi_cq_open(domain, &queue, &completions, NULL));
	CHECK(fi_endpoint(domain, info, &endpoint, NULL));
	CHECK(fi_ep_bind(endpoint, &addresses->fid, 0));
	CHECK(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(endpoint));

	struct sockaddr_in address = { AF_INET, htons(atoi(service)), { inet_addr(peer_ip) }, { 0 } };
	char name[256];
	snprintf(name, sizeof(name), "fi_ns://%s:%s", peer_ip, service);
	CHECK(fi_av_insert(addresses, is_shm ? (void *)name : &address, 1, &peer, 0, NULL) == 1 ? 0 : -FI_EINVAL);
}

int main(int count, char **words)
{
	CHECK(count == 8 && getenv("FI_PROVIDER") ? 0 : -FI_EINVAL);
	bool is_ping_pong = strcmp(words[5], "lat") == 0;
	size = strtoul(words[6], NULL, 10);
	window = size * WINDOW > WINDOW_BYTES ? WINDOW_BYTES / size : WINDOW;
	window = window < 2 ? 2 : window;
	is_shm = strcmp(getenv("FI_PROVIDER"), "shm") == 0;
	open_endpoint(words[2], words[3], words[4]);
	for (size_t at = 0; at < 2 * window; at++) {
		buffers[at].bytes = is_shm && at > 0 ? buffers[0].bytes : memset(malloc(size), 1, size);
		if (at < window)
			spare[spares++] = &buffers[at];
		else
			expect(&buffers[at]);
	}
	expect_end();

	if (strcmp(words[1], "listen") == 0)
		serve(is_ping_pong);
	measure(is_ping_pong, WARM_UP);
	double rate = measure(is_ping_pong, atof(words[7]));
	if (is_ping_pong)
		printf("{\"latency_ns\": {\"mean\": %f}}\n", 0.5e9 / rate);
	else
		printf("{\"messages_per_second\": %f}\n", rate);
}
