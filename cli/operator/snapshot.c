#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "store/snapshot_check.h"

static int save(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *path = invocation->args.items[0];
    struct stat status;
    /* The new file is renamed into place, which would replace a device or a link. */
    if (text_equal(path, "-") || (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return error_set(err, ERR_INVALID, "%s is not a regular file", path);
    json_auto_t *document = api_get(api, err, "/v1/operator/snapshot");
    if (!document || snapshot_verify(document, err) < 0)
        return -1;
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT);
    if (!text)
        abort(); /* only when memory runs out */
    if (file_replace(path, span_of_text(text), 0600, err) < 0)
        return -1;
    const json_t *state = json_object_get(document, "State");
    print_line("Saved %zu records of region %s at index %jd to %s",
               json_array_size(json_object_get(state, "Records")), json_text_at(state, "Region"),
               (intmax_t)json_int_at(state, "Index"), path);
    return 0;
}

const struct command snapshot_save_command = {
    .name = "operator snapshot save",
    .arguments = "FILE",
    .summary = "Back up a region's state from a live server.",
    .details = "This needs a management token. FILE is replaced whole, and only you can read it.\n",
    .min_args = 1,
    .max_args = 1,
    .call = save,
};
