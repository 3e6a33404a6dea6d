#include "auth/role.h"

#include "base/text.h"

#define NAME_SUFFIX ".nomad"
#define GLOBAL_REGION "global"

/* The region in "<kind>.<region>.nomad", to free; NULL for any other name. */
static char *region_in(const char *name, const char *kind_and_dot) {
    const char *rest = text_after(name, kind_and_dot);
    if (!rest || !text_ends_with(rest, NAME_SUFFIX) || text_equal(rest, NAME_SUFFIX))
        return NULL;
    return xstrndup(rest, strlen(rest) - strlen(NAME_SUFFIX));
}

static void add_regions(const struct strings *names, const char *kind_and_dot,
                        struct strings *regions) {
    VEC_EACH (char, name, names) {
        char *region = region_in(name, kind_and_dot);
        if (region)
            strings_adopt(regions, region);
    }
}

static bool has_other_than_global(const struct strings *regions) {
    VEC_EACH (char, region, regions)
        if (!text_equal(region, GLOBAL_REGION))
            return true;
    return false;
}

enum role role_from_names(const struct strings *names, const char *region) {
    CLEANUP(strings_clear) struct strings servers = {0};
    CLEANUP(strings_clear) struct strings nodes = {0};
    add_regions(names, "server.", &servers);
    add_regions(names, "client.", &nodes);

    bool regional = has_other_than_global(&servers) || has_other_than_global(&nodes);
    bool may_be_ours = !(regional && text_equal(region, GLOBAL_REGION));
    if (may_be_ours && strings_contain(&servers, region))
        return ROLE_SERVER;
    if (may_be_ours && strings_contain(&nodes, region))
        return ROLE_NODE;
    bool serves_a_region = regional ? has_other_than_global(&servers) : servers.count > 0;
    return serves_a_region ? ROLE_FOREIGN_SERVER : ROLE_NONE;
}

bool names_are_only_a_nodes(const struct strings *names) {
    CLEANUP(strings_clear) struct strings servers = {0};
    CLEANUP(strings_clear) struct strings nodes = {0};
    add_regions(names, "server.", &servers);
    add_regions(names, "client.", &nodes);
    return nodes.count && !servers.count;
}
