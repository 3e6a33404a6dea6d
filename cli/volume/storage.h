/* Requests that a server passes on to a CSI plugin's storage. */
#pragma once

#include "cli/core/api.h"

#define SECRET_FLAG                                                                                \
    { "secret", FLAG_LIST, "KEY=VALUE", "A secret for the plugin. May be repeated." }
#define CSI_VOLUME_DETAILS "VOLUME is a CSI volume's ID, or the start of it.\n"

/* A shallow copy of `api`, with the timeout of requests that wait for a plugin. Never deinit it. */
struct api api_for_plugin(const struct api *api);
/* The -secret flags as the value of api.csi_secrets, to free. */
MUST_USE char *csi_secrets_header(const struct invocation *invocation, struct error *err);

/* One of a plugin's lists. */
struct csi_listing {
    const char *route, *member; /* after "/v1/volumes/"; the list in its answer */
    const char *plugin_id;
    int64_t per_page;       /* 0 for all pages */
    const char *page_token; /* "" to start at the first */
};

/* An object with `member`, and the "NextToken" of the last page that was read. */
MUST_USE json_t *csi_fetch_pages(const struct api *api, const struct csi_listing *listing,
                                 struct error *err);
/* Prints what each plugin's storage holds, and returns a command's result. Without -type, a plugin
 * that fails is only a warning. */
int csi_print_external(const struct api *api, const struct invocation *invocation,
                       struct error *err);
