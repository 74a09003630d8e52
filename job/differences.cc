#include <absl/strings/str_join.h>
#include <google/protobuf/reflection.h>
#include <yaml-cpp/emitter.h>

#include <map>

#include "job/job.h"
#include "job/schema.h"

namespace oarlock::job {
namespace {

using google::protobuf::Message;

std::string Quoted(const std::string& text) {
  YAML::Emitter emitter;
  emitter << text;
  return emitter.c_str();
}

std::string ListText(const std::vector<std::string>& items) {
  return fmt::format("[{}]", absl::StrJoin(items, ", "));
}

// `index` is that of a repeated field's item.
std::string ScalarText(const Message& message, const Field& field, int index) {
  using Access = google::protobuf::Reflection;
  const auto get = [&](auto single, auto repeated) {
    const Access* access = message.GetReflection();
    return field.is_repeated() ? (access->*repeated)(message, &field, index)
                               : (access->*single)(message, &field);
  };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return std::to_string(get(&Access::GetInt32, &Access::GetRepeatedInt32));
    case Field::CPPTYPE_INT64:
      return std::to_string(get(&Access::GetInt64, &Access::GetRepeatedInt64));
    case Field::CPPTYPE_UINT64:
      return std::to_string(get(&Access::GetUInt64, &Access::GetRepeatedUInt64));
    case Field::CPPTYPE_DOUBLE:
      return fmt::format("{}", get(&Access::GetDouble, &Access::GetRepeatedDouble));
    case Field::CPPTYPE_BOOL:
      return fmt::format("{}", get(&Access::GetBool, &Access::GetRepeatedBool));
    case Field::CPPTYPE_ENUM:
      return EnumText(*get(&Access::GetEnum, &Access::GetRepeatedEnum));
    default:
      return Quoted(get(&Access::GetString, &Access::GetRepeatedString));
  }
}

// A job as the --set arguments that would make it, in the schema's order.
class Settings {
 public:
  explicit Settings(const proto::Job& job) { AddMessage(job, ""); }

  const std::vector<std::string>& keys() const { return keys_; }
  bool Has(const std::string& key) const { return values_.contains(key); }
  std::string Get(const std::string& key) const { return Has(key) ? values_.at(key) : "unset"; }

 private:
  void Add(const std::string& key, const std::string& value) {
    const auto [entry, added] = values_.emplace(key, value);
    if (added) {
      keys_.push_back(key);
    } else {  // Names with dots can spell one key in two ways.
      entry->second += ", " + value;
    }
  }

  void AddMessage(const Message& message, const std::string& path) {
    const std::string prefix = path.empty() ? "" : path + ".";
    const auto& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      const Field& field = *type.field(i);
      if (IsKey(field))
        AddField(message, field, field.name() == "files" ? path : prefix + field.name());
    }
    const auto* layer = dynamic_cast<const proto::Layer*>(&message);
    if (layer == nullptr) return;
    for (const proto::Option& option : layer->options()) {
      std::vector<std::string> values;
      for (const std::string& value : option.values()) values.push_back(Quoted(value));
      Add(prefix + option.key(), option.is_list() ? ListText(values) : absl::StrJoin(values, ""));
    }
  }

  void AddField(const Message& message, const Field& field, const std::string& key) {
    const auto& access = *message.GetReflection();
    if (field.is_repeated()) {
      if (field.message_type() != nullptr) return AddItems(message, field, key);
      std::vector<std::string> values(access.FieldSize(message, &field));
      for (int i = 0; i < values.size(); ++i) values[i] = ScalarText(message, field, i);
      if (field.enum_type() == proto::Input::Transform_descriptor()) std::erase(values, "none");
      if (!values.empty()) Add(key, values.size() == 1 ? values[0] : ListText(values));
    } else if (field.message_type() != nullptr) {
      if (access.HasField(message, &field)) AddMessage(access.GetMessage(message, &field), key);
    } else if (access.HasField(message, &field) ||
               (!field.has_presence() && field.cpp_type() != Field::CPPTYPE_STRING &&
                AllowsZero(field))) {
      Add(key, ScalarText(message, field, 0));
    }
  }

  // Items go by name where they have one. The list of these stands for their order.
  void AddItems(const Message& message, const Field& field, const std::string& key) {
    const auto items = message.GetReflection()->GetRepeatedFieldRef<Message>(message, &field);
    const Field* name = field.message_type()->FindFieldByName("name");
    std::vector<std::string> labels;
    for (const Message& item : items) {
      const std::string label = name ? item.GetReflection()->GetString(item, name) : "";
      labels.push_back(label.empty() ? std::to_string(labels.size()) : label);
    }
    if (name != nullptr && !labels.empty()) Add(key, ListText(labels));
    auto label = labels.begin();
    for (const Message& item : items) AddMessage(item, key + "." + *label++);
  }

  std::vector<std::string> keys_;
  std::map<std::string, std::string> values_;
};

}  // namespace

std::vector<Difference> Differences(const proto::Job& before, const proto::Job& after) {
  const Settings old_settings(before);
  const Settings new_settings(after);
  std::vector<Difference> differences;
  const auto compare = [&](const std::string& key) {
    if (old_settings.Has(key) != new_settings.Has(key) ||
        old_settings.Get(key) != new_settings.Get(key)) {
      differences.push_back({key, old_settings.Get(key), new_settings.Get(key)});
    }
  };
  for (const std::string& key : old_settings.keys()) compare(key);
  for (const std::string& key : new_settings.keys()) {
    if (!old_settings.Has(key)) compare(key);
  }
  return differences;
}

}  // namespace oarlock::job
