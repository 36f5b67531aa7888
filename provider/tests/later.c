/* A stand-in for a libfabric 2.x that is later than any which the provider was built for. It exports what
 * a provider calls, has longer structs, and loads the library that its argument names as libfabric does. */

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(claim) \
    if (!(claim)) return fprintf(stderr, "line %d: %s is false\n", __LINE__, #claim), 1

enum { LATER = FI_VERSION(2, 40), ROOM = 1024 };

uint32_t fi_version(void) { return LATER; }
void fi_freeinfo(struct fi_info *info) {}
char *fi_tostr_r(char *text, size_t len, const void *data, enum fi_type type) { return text; }
int fi_log_enabled(void) { return 0; }
void fi_log(void) {}
int fi_param_define(const struct fi_provider *provider, const char *name, enum fi_param_type type, const char *help, ...) { return 0; }

struct fi_info *fi_dupinfo(const struct fi_info *none) {
    struct fi_info *info = calloc(1, ROOM);
    info->tx_attr = calloc(1, ROOM), info->rx_attr = calloc(1, ROOM), info->ep_attr = calloc(1, ROOM);
    info->domain_attr = calloc(1, ROOM), info->fabric_attr = calloc(1, ROOM);
    return info;
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    EXPECT(library);
    struct fi_provider *provider = ((struct fi_provider *(*)(void))dlsym(library, "fi_prov_ini"))();
    /* fi_getinfo skips a provider whose version is below the caller's, and MPICH and fi_info ask for the library's. */
    EXPECT(provider && provider->fi_version >= LATER && FI_MAJOR(provider->fi_version) == 2);

    struct fi_info *info, *hints = fi_dupinfo(NULL);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    /* FI_XPU, which came after 2.6. */
    hints->caps = FI_MSG | 1ULL << 44;
    EXPECT(provider->getinfo(LATER, NULL, NULL, 0, hints, &info) == -FI_ENODATA);
    EXPECT(provider->getinfo(LATER, NULL, NULL, 0, NULL, &info) == 0 && info->fabric_attr->api_version == LATER);
    EXPECT(provider->fabric(info->fabric_attr, &fabric, NULL) == 0 && fi_domain(fabric, info, &domain, NULL) == 0);
    /* fi_xpu_ctx calls the entry after the last of 2.6, whatever the table's size says. */
    int (**appended)(void) = (void *)((char *)domain->ops + domain->ops->size);
    EXPECT(appended[0]() == -FI_ENOSYS && appended[3]() == -FI_ENOSYS);
    puts("it is loaded");
    return 0;
}
