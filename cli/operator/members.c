#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"

static json_t *member_row(const json_t *member, const char *leader) {
    json_t *tags = json_object_get(member, "Tags");
    struct address rpc;
    struct error ignored;
    int64_t port = 0;
    bool is_known =
        text_to_int(json_text_at(tags, "port"), 1, UINT16_MAX, &port) &&
        address_parse(json_text_at(tags, "rpc_addr"), (uint16_t)port, &rpc, &ignored) == 0;
    AUTO_FREE char *address = is_known ? address_format(&rpc) : xstrdup("");
    json_t *row = json_deep_copy(member);
    json_object_update(row, tags);
    json_set_text(row, "Address", address);
    json_object_set_new(row, "Leader", json_boolean(is_known && text_equal(address, leader)));
    return row;
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Name", "Name", CELL_PLAIN},     {"Address", "Address", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN}, {"Leader", "Leader", CELL_PLAIN},
        {"Version", "build", CELL_PLAIN}, {"Datacenter", "dc", CELL_PLAIN},
        {"Region", "region", CELL_PLAIN}, {0},
    };
    json_auto_t *answer = api_get(api, err, "/v1/agent/members?gateways=true");
    if (!answer)
        return -1;
    json_t *members = json_object_get(answer, "Members");
    if (flag_bool(invocation, "json", false)) {
        print_json(members);
        return 0;
    }
    /* The list matters most when there is no leader to be had. */
    struct error no_leader;
    json_auto_t *leader = api_get(api, &no_leader, "/v1/status/leader");
    if (!leader)
        print_problem("cannot tell the leader: %s", no_leader.message);
    json_t *rows = json_array(), *member;
    size_t index;
    json_array_foreach (members, index, member)
        json_array_append_new(
            rows, member_row(member, json_is_string(leader) ? json_string_value(leader) : ""));
    return show_list(invocation, columns, rows, "No servers");
}

const struct command server_members_command = {
    .name = "server members",
    .arguments = "",
    .summary = "List the servers of a region.",
    .details = "The leader is the one that places tasks. Any of them serves calls.\n",
    .flags = json_flags,
    .call = list,
};
