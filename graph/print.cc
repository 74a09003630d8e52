#include "graph/print.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <unordered_map>

#include "base/shape.h"

namespace oarlock::graph {
namespace {

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", " "}});
}

}  // namespace

std::string OpText(const proto::Op& op) {
  std::string text =
      fmt::format("{}{}{}({})", fmt::join(op.outputs(), ", "), op.outputs().empty() ? "" : " = ",
                  op.type(), fmt::join(op.inputs(), ", "));
  for (const proto::Attribute& attribute : op.attributes()) {
    text += fmt::format(" {}={}", attribute.name(),
                        !attribute.text().empty() ? attribute.text()
                        : attribute.integers().empty()
                            ? fmt::format("{:g}", attribute.number())
                            : fmt::format("{}", fmt::join(attribute.integers(), ",")));
  }
  return text;
}

std::string DotText(const proto::Program& program) {
  std::unordered_map<std::string, const proto::Variable*> variables;
  for (const proto::Variable& variable : program.variables())
    variables[variable.name()] = &variable;
  // The node that each variable comes from.
  std::unordered_map<std::string, std::string> sources;
  std::string text = "digraph oarlock {\n  node [shape=box];\n";
  for (int index = 0; index < program.ops_size(); ++index) {
    const proto::Op& op = program.ops(index);
    const std::string node = fmt::format("op{}", index);
    bool remote = false;
    for (const std::string& input : op.inputs()) {
      const proto::Variable& variable = *variables.at(input);
      const bool handle = variable.kind() == proto::Variable::HANDLE;
      remote |= handle;
      const auto [source, fresh] = sources.emplace(input, fmt::format("source{}", sources.size()));
      if (fresh) {
        text += fmt::format("  {} [label=\"{}\", shape={}];\n", source->second, Escaped(input),
                            handle ? "cylinder" : "ellipse");
      }
      text += fmt::format("  {} -> {} [{}];\n", source->second, node,
                          handle ? "style=dashed, constraint=false"
                                 : fmt::format("label=\"{}\"", ShapeText(ShapeOf(variable))));
    }
    text += fmt::format("  {} [label=\"{}\\n{}\"{}];\n", node, op.type(),
                        op.outputs().empty() ? "" : Escaped(op.outputs(0)),
                        remote ? ", style=filled" : "");
    for (const std::string& output : op.outputs()) sources[output] = node;
  }
  return text + "}\n";
}

}  // namespace oarlock::graph
