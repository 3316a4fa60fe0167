// A graph pass that makes the collectives of one run wait for each other, in one order on every rank.
//
// TensorFlow runs independent operators in any order. It chains stateful ones in the functions that it
// traces, but not in a tf.Graph, nor in the functions that it derives, such as a gradient. Python cannot add
// the edges: a Session would then run collectives that were not fetched, with all that feeds them. This pass
// comes after the graph has been pruned, and most of its functions, branches and loops have been inlined.
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/graph/control_flow.h"
#include "tensorflow/core/graph/graph.h"
#include "tensorflow/core/graph/node_builder.h"

namespace {

namespace tf = tensorflow;
using Status = decltype(tf::errors::Unknown(""));
using Frames = std::vector<tf::ControlFlowInfo>;
// Python numbers the collectives as it makes them. The calls of one function share their numbers,
// and differ by their names, in which call_9 must come before call_10.
using Turn = std::tuple<int64_t, size_t, std::string>;
using Turns = std::map<const tf::Node*, Turn>;

// Finds the number of the first collective that a node runs, by itself or in a function that it calls.
struct Numbers {
  const tf::FunctionLibraryDefinition& library;
  std::map<std::string, std::optional<int64_t>> of_functions;

  static void keep_least(std::optional<int64_t>& least, std::optional<int64_t> other) {
    if (other && (!least || *other < *least)) least = other;
  }

  std::optional<int64_t> of_node(const tf::NodeDef& node) {
    tf::AttrSlice attributes(node);
    if (node.op() == "DistcoreCollective") {
      const tf::AttrValue* order = attributes.Find("order");  // A saved graph leaves out the default.
      return order ? order->i() : 0;
    }
    auto least = of_function(node.op());
    for (const char* name : {"f", "then_branch", "else_branch", "cond", "body"})
      if (const auto* called = attributes.Find(name); called && called->has_func())
        keep_least(least, of_function(called->func().name()));
    if (const auto* branches = attributes.Find("branches"); branches && branches->has_list())
      for (const auto& branch : branches->list().func()) keep_least(least, of_function(branch.name()));
    return least;
  }

  std::optional<int64_t> of_function(const std::string& name) {
    auto [known, is_new] = of_functions.try_emplace(name);
    if (const tf::FunctionDef* function = is_new ? library.Find(name) : nullptr)
      for (const tf::NodeDef& node : function->node_def()) keep_least(known->second, of_node(node));
    return known->second;
  }
};

// What is ordered as a whole within one frame: a node of that frame, or a loop that is nested in it.
struct Unit {
  std::string loop;
  std::vector<tf::Node*> starts, ends;
  std::optional<Turn> turn;  // Of its first collective, if it has one.
  std::vector<Unit*> consumers;
  int waiting_for = 0;
};

// The name of the loop directly inside `frame` that holds the node, "" if the node lies in `frame` itself,
// and nothing if it lies outside.
std::optional<std::string> loop_around(const tf::Node* node, const std::string& frame, const Frames& frames) {
  std::string inner;
  for (; frames[node->id()].frame_name != frame; node = frames[node->id()].parent_frame) {
    inner = frames[node->id()].frame_name;
    if (inner.empty()) return std::nullopt;
  }
  return inner;
}

std::map<std::string, Unit> units_of(tf::Graph* graph, const std::string& frame, const Frames& frames,
                                     const Turns& turns) {
  std::map<std::string, Unit> units;
  std::vector<Unit*> unit_of(graph->num_node_ids());
  for (tf::Node* node : graph->op_nodes()) {
    // The ids past the end are this pass's own triggers, in the frames that are done.
    if (static_cast<size_t>(node->id()) >= frames.size()) continue;
    auto loop = loop_around(node, frame, frames);
    if (!loop) continue;
    Unit& unit = units[loop->empty() ? std::to_string(node->id()) : "loop " + *loop];
    unit_of[node->id()] = &unit;
    unit.loop = *loop;
    bool in_that_loop = frames[node->id()].frame_name == *loop;
    if (loop->empty() || (in_that_loop && node->IsEnter())) unit.starts.push_back(node);
    if (loop->empty() || (in_that_loop && node->IsExit())) unit.ends.push_back(node);
    auto turn = turns.find(node);
    if (turn != turns.end() && (!unit.turn || turn->second < *unit.turn)) unit.turn = turn->second;
  }
  for (const tf::Edge* edge : graph->edges()) {
    Unit *from = unit_of[edge->src()->id()], *to = unit_of[edge->dst()->id()];
    if (!from || !to || from == to || edge->src()->IsNextIteration()) continue;
    from->consumers.push_back(to);
    to->waiting_for++;
  }
  return units;
}

// The units that hold collectives, each after those that it depends on, and otherwise by their turns.
std::vector<Unit*> in_order(std::map<std::string, Unit>& units) {
  // No turn sorts first, so the choice among collectives does not depend on what else a rank computes.
  std::set<std::pair<std::optional<Turn>, Unit*>> ready;
  for (auto& [name, unit] : units)
    if (unit.waiting_for == 0) ready.emplace(unit.turn, &unit);
  std::vector<Unit*> order;
  while (!ready.empty()) {
    Unit* unit = ready.extract(ready.begin()).value().second;
    if (unit->turn) order.push_back(unit);
    for (Unit* consumer : unit->consumers)
      if (--consumer->waiting_for == 0) ready.emplace(consumer->turn, consumer);
  }
  return order;
}

Status chain(tf::Graph* graph, const std::string& frame, const Frames& frames, const Turns& turns) {
  auto units = units_of(graph, frame, frames, turns);
  const Unit* previous = nullptr;
  for (const Unit* unit : in_order(units)) {
    if (!unit->loop.empty()) {
      for (tf::Node* enter : unit->starts) enter->AddAttr("parallel_iterations", 1);
      TF_RETURN_IF_ERROR(chain(graph, unit->loop, frames, turns));
    }
    if (previous && !previous->ends.empty()) {
      // Unlike a plain edge, a trigger also fires after a branch that was not taken.
      tf::Node* trigger;
      TF_RETURN_IF_ERROR(tf::NodeBuilder(graph->NewName("distcore_turn"), "ControlTrigger")
                             .ControlInputs(previous->ends)
                             .AssignedDevice(previous->ends[0]->assigned_device_name())
                             .Finalize(graph, &trigger));
      for (tf::Node* start : unit->starts) graph->AddControlEdge(trigger, start);
    }
    previous = unit;
  }
  return Status();
}

class OrderCollectives : public tf::GraphOptimizationPass {
 public:
  Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return Status();
    tf::Graph* graph = options.graph->get();
    Numbers numbers{options.flib_def ? *options.flib_def : graph->flib_def(), {}};
    Turns turns;
    for (const tf::Node* node : graph->op_nodes())
      if (auto number = numbers.of_node(node->def()))
        turns[node] = {*number, node->name().size(), node->name()};
    if (turns.empty()) return Status();
    Frames frames;
    TF_RETURN_IF_ERROR(tf::BuildControlFlowInfo(graph, &frames));
    return chain(graph, "", frames, turns);
  }
};

}  // namespace

REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 0, OrderCollectives);
