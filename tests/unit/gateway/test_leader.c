/* The leader on a real store. The tests play the users and the nodes. */
#include <assert.h>

#include <inttypes.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/cluster/node_links.h"
#include "gateway/leader.h"
#include "tests/unit/store/fixture.h"

static char *directory;
static struct server_config config;
static struct server server;
static struct view *view;
static struct leader *leader;

/* Until two writes of nothing, each queued behind whatever the leader was writing, see no change.
 */
static void settle(void) {
    for (int quiet = 0; quiet < 2;) {
        int64_t before = view_revision(view);
        quiet = must_commit(txn_new(view)) == before ? quiet + 1 : 0;
    }
}

static void start_server(void) {
    view = open_view(directory);
    server = (struct server){.config = &config, .id = id_new(), .view = view};
    server.node_links = node_links_new(&server);
    leader = leader_start(&server);
    settle();
}

static void stop_server(void) {
    leader_stop(leader);
    node_links_free(server.node_links);
    close_view(view);
    free(server.id);
}

static int set_up(void **state) {
    directory = scratch_new();
    config = (struct server_config){.heartbeat_grace_ns = HOUR_NS, .gc_threshold_ns = HOUR_NS};
    start_server();
    return 0;
}

static int tear_down(void **state) {
    stop_server();
    scratch_free(directory);
    return 0;
}

#define RAW_EXEC "'Drivers':{'raw_exec':{'Detected':true, 'Healthy':true}}"
#define USUAL_NODE "'Datacenter':'dc1', 'NodePool':'default', " RAW_EXEC

static void put_node(const char *id, const char *fields) {
    CLEANUP(node_freep) struct node *node = record_from(&node_type, "{'ID':'%s', %s}", id, fields);
    put(view, &node_table, node);
    settle();
}

/* Links are only compared, so any address will do. */
static struct rpc_peer *peer(size_t number) {
    static char peers[4];
    return (struct rpc_peer *)&peers[number];
}

/* Writes the next version, with a changed task, as the API does. */
static void submit(const char *id, const char *kind, int count, bool stop) {
    static int64_t version;
    CLEANUP(job_freep)
    struct job *job =
        record_from(&job_type,
                    "{'ID':'%s', 'Namespace':'default', 'Type':'%s', 'Datacenters':['dc*'], "
                    "'NodePool':'default', 'Version':%" PRId64 ", 'SubmitTime':%" PRId64 ", "
                    "'TaskGroups':[{'Name':'g', 'Count':%d, 'Tasks':[{'Driver':'raw_exec', "
                    "'Resources':{}, 'Env':{'V':'%" PRId64 "'}}]}]}",
                    id, kind, version, clock_now_ns(), count, version);
    version++;
    job->stop = stop;
    AUTO_FREE char *evaluation_id = id_new();
    struct txn *txn = txn_new(view);
    txn_put(txn, &job_table, job);
    txn_put(txn, &job_version_table, job);
    txn_put(txn, &evaluation_table,
            &(struct evaluation){.id = evaluation_id,
                                 .namespace = job->namespace,
                                 .job_id = job->id,
                                 .triggered_by = "",
                                 .deployment_id = "",
                                 .create_time_ns = job->submit_time_ns});
    must_commit(txn);
    settle();
}

static void run(const char *id, const char *kind, int count) {
    submit(id, kind, count, false);
}

static size_t live_on(const char *node_id) {
    size_t count = 0;
    VIEW_EACH (struct alloc, alloc, view, "alloc/")
        count += alloc_is_live(alloc) && text_equal(alloc->node_id, node_id);
    return count;
}

static const void *newest(const char *prefix) {
    const struct stamp *found = NULL;
    VIEW_EACH (struct stamp, record, view, prefix)
        if (!found || found->create_index < record->create_index)
            found = record;
    assert_non_null(found);
    return found;
}

static const struct alloc *newest_alloc(void) {
    return newest("alloc/");
}

static void end_alloc(const struct alloc *alloc, enum client_status status, int64_t ago_ns) {
    assert(alloc);
    struct alloc ended = *alloc;
    ended.status = status;
    ended.create_time_ns = ended.modify_time_ns = clock_now_ns() - ago_ns;
    put(view, &alloc_table, &ended);
    settle();
}

static void test_leader_takes_the_lock_and_creates_the_default_namespace(void **state) {
    assert_true(leader_lock_is_held(&server));
    assert_int_equal(view_namespace(view, "default")->stamp.create_index,
                     leader_lock(view)->stamp.create_index);
}

static void test_leader_does_nothing_while_another_holds_the_lock(void **state) {
    struct lock other = {.name = LEADER_LOCK, .server_id = "other", .address = ""};
    put(view, &lock_table, &other);
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    assert_int_equal(live_on("n1"), 0);
    erase(view, &lock_table, &other);
    settle();
    assert_int_equal(live_on("n1"), 1);
}

static void test_leader_changes_nothing_after_a_restart(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 3);
    run("agent", "system", 1);
    stop_server();
    start_server();
    assert_int_equal(leader_lock(view)->stamp.modify_index, view_revision(view));
    assert_int_equal(live_on("n1"), 4);
}

static void test_scheduler_fills_the_least_loaded_nodes_over_many_writes(void **state) {
    put_node("n1", USUAL_NODE);
    run("first", "service", 100);
    put_node("n2", USUAL_NODE);
    run("second", "service", 300);
    assert_int_equal(live_on("n1"), 200);
    assert_int_equal(live_on("n2"), 200);
    const struct evaluation *evaluation = newest("evaluation/");
    assert_int_equal(evaluation->status, EVALUATION_COMPLETE);
    assert_true(evaluation->stamp.modify_index >= newest_alloc()->stamp.create_index);
    assert_string_equal(newest_alloc()->eval_id, evaluation->id);
}

static void test_scheduler_says_why_it_cannot_place_and_places_when_it_can(void **state) {
    put_node("far", "'Datacenter':'moon', 'NodePool':'default', " RAW_EXEC);
    put_node("gpu", "'Datacenter':'dc1', 'NodePool':'gpu', " RAW_EXEC);
    put_node("bare", "'Datacenter':'dc1', 'NodePool':'default'");
    put_node("down", USUAL_NODE ", 'Status':'down'");
    run("web", "service", 3);
    const struct evaluation *evaluation = newest("evaluation/");
    assert_int_equal(evaluation->failures.count, 1);
    const struct placement_failure *failure = evaluation->failures.items[0];
    assert_int_equal(failure->nodes_evaluated, 3);
    assert_int_equal(failure->coalesced_failures, 2);
    AUTO_FREE char *reasons = json_dumps(failure->constraint_filtered, JSON_SORT_KEYS);
    assert_string_equal(reasons,
                        "{\"missing driver raw_exec\": 1, \"not in node pool default\": 1, "
                        "\"not in the job's datacenters\": 1}");

    put_node("bare", USUAL_NODE);
    assert_int_equal(live_on("bare"), 3);
    assert_int_equal(((const struct evaluation *)newest("evaluation/"))->failures.count, 0);
}

static void test_scheduler_replaces_the_allocations_of_a_changed_job(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 150);
    run("web", "service", 100);
    assert_int_equal(live_on("n1"), 100);
    assert_int_equal(count_of(view, "alloc/"), 250);
    VIEW_EACH (struct alloc, alloc, view, "alloc/") {
        if (!alloc_is_live(alloc))
            continue;
        const struct alloc *previous = view_alloc(view, alloc->previous_id);
        assert_string_equal(previous->name, alloc->name);
        assert_int_equal(previous->stamp.modify_index, alloc->stamp.create_index);
        assert_int_equal(alloc->job_version, view_job(view, "default", "web")->version);
    }
}

static void test_scheduler_keeps_an_allocation_whose_replacement_has_no_place(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    put_node("n1", "'Datacenter':'moon'");
    run("web", "service", 1);
    assert_true(alloc_is_live(newest_alloc()));
    put_node("n2", USUAL_NODE);
    assert_int_equal(live_on("n1"), 0);
    assert_int_equal(live_on("n2"), 1);
}

static void test_scheduler_stops_the_allocations_of_stopped_and_purged_jobs(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 2);
    submit("web", "service", 2, true);
    assert_int_equal(live_on("n1"), 0);
    run("web", "service", 2);
    assert_int_equal(live_on("n1"), 2);
    erase(view, &job_table, view_job(view, "default", "web"));
    settle();
    assert_int_equal(live_on("n1"), 0);
    assert_non_null(view_job_of(view, newest_alloc()));
}

static void test_scheduler_runs_a_system_job_once_on_each_node_that_suits(void **state) {
    put_node("n1", USUAL_NODE);
    run("agent", "service", 3);
    run("agent", "system", 1);
    put_node("n2", USUAL_NODE);
    assert_int_equal(live_on("n1"), 1);
    assert_int_equal(live_on("n2"), 1);
    put_node("n1", "'Datacenter':'moon'");
    assert_int_equal(live_on("n1"), 0);
    put_node("n1", USUAL_NODE);
    assert_int_equal(live_on("n1"), 1);
    assert_int_equal(live_on("n2"), 1);
}

static void test_scheduler_waits_longer_after_each_failure(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    const int delays_s[] = {5, 10, 20, 40, 80, 160, 300, 300};
    for (size_t i = 0; i < ARRAY_SIZE(delays_s); i++) {
        end_alloc(newest_alloc(), CLIENT_FAILED, (delays_s[i] - 5) * SECOND_NS);
        assert_int_equal(live_on("n1"), 0);
        end_alloc(newest_alloc(), CLIENT_RUNNING, 0);
        end_alloc(newest_alloc(), CLIENT_FAILED, delays_s[i] * SECOND_NS - 20 * MILLISECOND_NS);
        RUN_UNTIL(live_on("n1") == 1);
    }
}

static void test_scheduler_runs_a_batch_to_its_end_and_retries_it_once(void **state) {
    put_node("n1", USUAL_NODE);
    run("good", "batch", 1);
    end_alloc(newest_alloc(), CLIENT_COMPLETE, 30 * MINUTE_NS);
    assert_int_equal(live_on("n1"), 0);
    run("bad", "batch", 1);
    end_alloc(newest_alloc(), CLIENT_FAILED, 30 * MINUTE_NS);
    assert_int_equal(live_on("n1"), 1);
    end_alloc(newest_alloc(), CLIENT_FAILED, 30 * MINUTE_NS);
    assert_int_equal(live_on("n1"), 0);
}

static void test_node_without_a_link_goes_down_and_its_allocations_move(void **state) {
    config.heartbeat_grace_ns = MILLISECOND_NS;
    node_links_bind(server.node_links, "n1", peer(1));
    node_links_bind(server.node_links, "n2", peer(2));
    settle();
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    put_node("n2", USUAL_NODE);
    node_links_drop(server.node_links, peer(1));
    RUN_UNTIL(live_on("n2"));
    assert_int_equal(view_node(view, "n1")->status, NODE_DOWN);
    assert_int_equal(view_alloc(view, newest_alloc()->previous_id)->status, CLIENT_LOST);

    node_links_bind(server.node_links, "n1", peer(1));
    settle();
    assert_int_equal(view_node(view, "n1")->status, NODE_READY);
}

static void test_node_links_keep_the_newest_link_on_record(void **state) {
    node_links_bind(server.node_links, "n1", peer(1));
    node_links_bind(server.node_links, "n1", peer(2));
    assert_null(node_links_node_id(server.node_links, peer(1)));
    node_links_drop(server.node_links, peer(1));
    settle();
    assert_ptr_equal(node_links_peer(server.node_links, "n1"), peer(2));

    erase(view, &node_link_table, view_node_link(view, "n1")); /* as a lost lease would */
    settle();
    assert_string_equal(view_node_link(view, "n1")->server_id, server.id);

    put(view, &node_link_table, &(struct node_link){.node_id = "n1", .server_id = "other"});
    node_links_drop(server.node_links, peer(2));
    settle();
    assert_string_equal(view_node_link(view, "n1")->server_id, "other");
}

static void test_garbage_collection_leaves_nothing_of_a_dead_job(void **state) {
    config.gc_threshold_ns = 1;
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    submit("web", "service", 1, true);
    assert_non_null(view_job(view, "default", "web")); /* its task is still stopping */
    end_alloc(newest_alloc(), CLIENT_COMPLETE, 1);
    run("report", "batch", 1);
    end_alloc(newest_alloc(), CLIENT_COMPLETE, 1);
    assert_int_equal(count_of(view, "job") + count_of(view, "alloc") + count_of(view, "eval"), 0);
}

static void test_garbage_collection_keeps_what_a_living_job_needs(void **state) {
    config.gc_threshold_ns = 1;
    run("report", "batch", 2);
    assert_int_equal(count_of(view, "evaluation/"), 1); /* it says why nothing runs */
    put_node("n1", USUAL_NODE);
    assert_int_equal(count_of(view, "evaluation/"), 0);
    end_alloc(newest_alloc(), CLIENT_COMPLETE, 1);
    assert_int_equal(count_of(view, "alloc/"), 2);
    assert_int_equal(live_on("n1"), 1);

    run("report", "batch", 2);
    assert_int_equal(count_of(view, "job-version/"), 2);
    const struct alloc *stopping = NULL;
    VIEW_EACH (struct alloc, alloc, view, "alloc/")
        stopping = alloc_is_live(alloc) ? stopping : alloc;
    end_alloc(stopping, CLIENT_COMPLETE, 1);
    assert_int_equal(count_of(view, "alloc/"), 2);

    for (int i = 0; i < 8; i++)
        run("unplaced", "service", 0);
    assert_int_equal(count_of(view, "job-version/default/unplaced"), 6);
}

static void test_garbage_collection_waits_for_its_threshold(void **state) {
    put_node("n1", USUAL_NODE);
    run("web", "service", 1);
    submit("web", "service", 1, true);
    end_alloc(newest_alloc(), CLIENT_COMPLETE, 59 * MINUTE_NS);
    assert_int_equal(count_of(view, "alloc/"), 1);
    end_alloc(newest_alloc(), CLIENT_RUNNING, 0);
    end_alloc(newest_alloc(), CLIENT_COMPLETE, HOUR_NS - 20 * MILLISECOND_NS);
    RUN_UNTIL(!count_of(view, "alloc/"));
    assert_non_null(view_job(view, "default", "web"));
}

int main(void) {
    log_configure(LOG_ERROR, false);
    const struct CMUnitTest tests[] = {
        TEST(test_leader_takes_the_lock_and_creates_the_default_namespace),
        TEST(test_leader_does_nothing_while_another_holds_the_lock),
        TEST(test_leader_changes_nothing_after_a_restart),
        TEST(test_scheduler_fills_the_least_loaded_nodes_over_many_writes),
        TEST(test_scheduler_says_why_it_cannot_place_and_places_when_it_can),
        TEST(test_scheduler_replaces_the_allocations_of_a_changed_job),
        TEST(test_scheduler_keeps_an_allocation_whose_replacement_has_no_place),
        TEST(test_scheduler_stops_the_allocations_of_stopped_and_purged_jobs),
        TEST(test_scheduler_runs_a_system_job_once_on_each_node_that_suits),
        TEST(test_scheduler_waits_longer_after_each_failure),
        TEST(test_scheduler_runs_a_batch_to_its_end_and_retries_it_once),
        TEST(test_node_without_a_link_goes_down_and_its_allocations_move),
        TEST(test_node_links_keep_the_newest_link_on_record),
        TEST(test_garbage_collection_leaves_nothing_of_a_dead_job),
        TEST(test_garbage_collection_keeps_what_a_living_job_needs),
        TEST(test_garbage_collection_waits_for_its_threshold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
