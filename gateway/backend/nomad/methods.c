#include "gateway/backend/nomad/methods.h"

#include "base/text.h"
#include "gateway/backend/nomad/objects.h"

static const struct nomad_method methods[] = {
    {"ACL.ResolveToken", .reply_key = "Token", .names_token = true,
     .missing = "ACL token not found", .translate = nomad_translate_token},
    {"Alloc.List", .reply_key = "Allocations", .is_list = true, .lists_uuids = true},
    {"Alloc.GetAlloc",
     {{"AllocID", JSON_STRING}},
     "Alloc",
     .missing = "alloc not found",
     .translate = nomad_translate_alloc},
    {"ClientAllocations.Checks", {{"AllocID", JSON_STRING}}, .reply_key = "Results"},
    {"ClientAllocations.GarbageCollect", .arguments = {{"AllocID", JSON_STRING}}},
    {"ClientAllocations.GarbageCollectAll", .arguments = {{"NodeID", JSON_STRING}}},
    {"ClientAllocations.Restart",
     .arguments = {{"AllocID", JSON_STRING}, {"TaskName", JSON_STRING}, {"AllTasks", JSON_TRUE}}},
    {"ClientAllocations.Signal",
     .arguments = {{"AllocID", JSON_STRING}, {"Task", JSON_STRING}, {"Signal", JSON_STRING}}},
    {"ClientAllocations.Stats",
     {{"AllocID", JSON_STRING}, {"Task", JSON_STRING}},
     .reply_key = "Stats"},
    {"ClientStats.Stats", {{"NodeID", JSON_STRING}}, .reply_key = "HostStats"},
    {"Eval.List", .reply_key = "Evaluations", .is_list = true, .lists_uuids = true},
    {"Eval.GetEval", {{"EvalID", JSON_STRING}}, "Eval", .missing = "eval not found"},
    {"Eval.Allocations", {{"EvalID", JSON_STRING}}, "Allocations", .is_list = true},
    {"Job.List", .reply_key = "Jobs", .is_list = true},
    {"Job.GetJob",
     {{"JobID", JSON_STRING}},
     "Job",
     .missing = "job not found",
     .translate = nomad_translate_job},
    {"Job.Summary", {{"JobID", JSON_STRING}}, "JobSummary", .missing = "job not found"},
    {"Job.Allocations",
     {{"JobID", JSON_STRING}, {"All", JSON_TRUE}},
     "Allocations",
     .is_list = true},
    {"Job.Evaluations", {{"JobID", JSON_STRING}}, "Evaluations", .is_list = true},
    {"Job.LatestDeployment", {{"JobID", JSON_STRING}}, .reply_key = "Deployment"},
    {"Namespace.ListNamespaces", .reply_key = "Namespaces", .is_list = true,
     .translate = nomad_translate_namespace},
    {"Namespace.GetNamespace",
     {{"Name", JSON_STRING}},
     "Namespace",
     .missing = "Namespace not found",
     .translate = nomad_translate_namespace},
    {"Node.List", .reply_key = "Nodes", .is_list = true, .lists_uuids = true},
    {"Node.GetNode",
     {{"NodeID", JSON_STRING}},
     "Node",
     .missing = "node not found",
     .translate = nomad_translate_node},
    {"Node.GetAllocs",
     {{"NodeID", JSON_STRING}},
     "Allocs",
     .is_list = true,
     .translate = nomad_translate_alloc},
    {.name = "Status.Leader"},
};

const struct nomad_method *nomad_method_named(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        if (text_equal(methods[i].name, name))
            return &methods[i];
    return NULL;
}
