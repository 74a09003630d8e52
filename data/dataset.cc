#include "data/dataset.h"

#include "base/log.h"
#include "base/random.h"
#include "base/storage.h"
#include "data/agreement.h"
#include "data/cache.h"
#include "data/columns.h"
#include "data/csv.h"
#include "data/files.h"
#include "data/slot_lines.h"
#include "data/synthetic.h"
#include "data/table_dataset.h"
#include "data/text_file.h"

namespace oarlock::data {
namespace {

using Chains = std::vector<TableChain>;

StatusOr<Recipe> RecipeFor(const proto::Data& data, const proto::Source& source) {
  Recipe recipe{data};
  if (source.has_header()) recipe.data.set_header(source.header());
  if (!source.separator().empty()) recipe.data.set_separator(source.separator());
  StatusOr<std::vector<std::string>> names = ExpandNames(data.names());
  RETURN_IF_ERROR(WithContext(names.status(), data.location() + ": 'names'"));
  recipe.names = *std::move(names);
  return recipe;
}

// The recipe for the labels alone, or for all but them.
Recipe Only(bool labels, Recipe recipe) {
  auto& inputs = *recipe.data.mutable_inputs();
  const auto others = std::ranges::remove(inputs, !labels, IsLabel);
  inputs.erase(others.begin(), others.end());
  return recipe;
}

Status AddChain(Tables tables, const Recipe& recipe, Chains& chains) {
  std::vector<proto::Input> inputs;
  for (const proto::Input* input : recipe.Wanted()) inputs.push_back(*input);
  ASSIGN_OR_RETURN(TableChain chain, TableChain::Make(std::move(tables), std::move(inputs)));
  chains.push_back(std::move(chain));
  return OkStatus();
}

Status CheckPaired(const TableChain& examples, const TableChain& labels, const FileLists& files) {
  if (examples.tables().size() == labels.tables().size()) {
    for (size_t i = 0; i < labels.tables().size(); ++i) {
      const Table& first = *examples.tables()[i];
      const Table& second = *labels.tables()[i];
      if (first.index().rows() == second.index().rows()) continue;
      return BadInput("{}: has {} labels, but {} has {} examples", second.path(),
                      second.index().rows(), first.path(), first.index().rows());
    }
  }
  if (examples.rows() == labels.rows()) return OkStatus();
  return BadInput("{}: the files of labels have {} rows in all, but those of examples have {}",
                  files.labels.front(), labels.rows(), examples.rows());
}

// Nothing where the job's columns do not depend on it.
StatusOr<std::optional<CsvColumns>> TrainingColumns(const proto::Data& data) {
  ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(data, data.train()));
  if (!PicksByPosition(recipe)) return std::nullopt;
  ASSIGN_OR_RETURN(const FileLists files, ListFiles(data.train(), data.format(), false));
  return FirstColumns(files.examples, recipe);
}

StatusOr<Chains> OpenFiles(const proto::Data& data, const proto::Source& source,
                           const Recipe& recipe) {
  const bool need_labels =
      !recipe.drop_labels && std::ranges::any_of(recipe.data.inputs(), IsLabel);
  ASSIGN_OR_RETURN(const FileLists files, ListFiles(source, recipe.data.format(), need_labels));
  Chains chains;
  const auto add = [&](const std::vector<std::string>& paths, const Recipe& part) {
    ASSIGN_OR_RETURN(Tables tables, OpenCached(paths, part));
    return AddChain(std::move(tables), part, chains);
  };
  if (files.labels.empty()) {
    RETURN_IF_ERROR(add(files.examples, recipe));
  } else {
    RETURN_IF_ERROR(add(files.examples, Only(false, recipe)));
    RETURN_IF_ERROR(add(files.labels, Only(true, recipe)));
    RETURN_IF_ERROR(CheckPaired(chains[0], chains[1], files));
  }
  // `eval` and `predict` also work where the training files are not at hand.
  if (const auto model = TrainingColumns(data); !model.ok()) {
    LogWarning("cannot check that the columns lie as in the training files: {}",
               MessageOf(model.status()));
  } else if (*model) {
    RETURN_IF_ERROR(CheckColumnsAgree(**model, files.examples, recipe));
  }
  if (chains[0].rows() > 0) return chains;
  return BadInput("{}: holds no examples{}", files.examples.front(),
                  files.examples.size() > 1 ? ", and nor do the other files" : "");
}

StatusOr<Chains> OpenSynthetic(const proto::Data& data, int64_t rows, uint64_t key) {
  const Recipe recipe{data};
  Tables tables;
  ASSIGN_OR_RETURN(tables.emplace_back(), MakeSynthetic(recipe, rows, key));
  Chains chains;
  RETURN_IF_ERROR(AddChain(std::move(tables), recipe, chains));
  return chains;
}

// Evaluation files with no header have the columns of the training files.
StatusOr<std::vector<std::string>> TrainingNames(const proto::Data& data) {
  ASSIGN_OR_RETURN(const FileLists files, ListFiles(data.train(), data.format(), false));
  ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(data, data.train()));
  for (const std::string& path : files.examples) {
    auto names = CsvNames(path, recipe);
    if (!names.ok() || !names->empty()) return names;
  }
  return std::vector<std::string>();
}

StatusOr<Chains> OpenTrainingFiles(const proto::Data& data) {
  ASSIGN_OR_RETURN(const Recipe recipe, RecipeFor(data, data.train()));
  ASSIGN_OR_RETURN(Chains chains, OpenFiles(data, data.train(), recipe));
  RETURN_IF_ERROR(CheckSlotsOccur(chains[0]));
  RETURN_IF_ERROR(CheckEachFileHasSlots(chains[0]));
  return chains;
}

// One side of the training files, which is all of them if there is no holdout.
StatusOr<std::unique_ptr<Dataset>> OpenSide(const proto::Data& data, Subset::Side side,
                                            uint64_t seed) {
  ASSIGN_OR_RETURN(Chains chains,
                   data.format() == proto::Data::SYNTHETIC
                       ? OpenSynthetic(data, data.examples(), StreamKey(seed, "data/synthetic"))
                       : OpenTrainingFiles(data));
  const int64_t rows = chains[0].rows();
  const int64_t held_out = std::llround(data.holdout() * static_cast<double>(rows));
  if (data.holdout() > 0 && (held_out == 0 || held_out == rows)) {
    return BadInput("{}: a holdout of {} from {} examples leaves none for {}", data.location(),
                    data.holdout(), rows, held_out == 0 ? "evaluation" : "training");
  }
  return MakeDataset(data, std::move(chains), Subset(rows, held_out, side, seed),
                     side == Subset::Side::kKept, seed);
}

StatusOr<std::unique_ptr<Dataset>> InFileOrder(const proto::Data& data, StatusOr<Chains> chains) {
  RETURN_IF_ERROR(chains.status());
  RETURN_IF_ERROR(CheckEachFileHasSlots(chains->front()));
  const Subset all(chains->front().rows(), 0, Subset::Side::kKept, 0);
  return MakeDataset(data, *std::move(chains), all, false, 0);
}

StatusOr<std::pair<proto::Source, Recipe>> Unlabelled(const proto::Data& data,
                                                      const std::string& path) {
  if (data.format() == proto::Data::SYNTHETIC) {
    return BadInput("{}: synthetic data has no file format to read {} in; set data.format",
                    data.location(), path);
  }
  proto::Source source;
  ASSIGN_OR_RETURN(*source.add_files(), ResolvePath(path));
  ASSIGN_OR_RETURN(Recipe recipe, RecipeFor(data, data.train()));
  recipe.drop_labels = true;
  if (const auto model = TrainingColumns(data); model.ok() && *model)
    recipe.full_width = (*model)->width;
  if (!data.train().labels().empty()) recipe = Only(false, recipe);
  return std::pair(std::move(source), std::move(recipe));
}

}  // namespace

StatusOr<std::unique_ptr<Dataset>> OpenTraining(const proto::Data& data, uint64_t seed) {
  return OpenSide(data, Subset::Side::kKept, seed);
}

StatusOr<std::unique_ptr<Dataset>> OpenEvaluation(const proto::Data& data, uint64_t seed) {
  if (data.holdout() > 0) return OpenSide(data, Subset::Side::kHeldOut, seed);
  if (data.eval_examples() > 0) {
    return InFileOrder(
        data, OpenSynthetic(data, data.eval_examples(), StreamKey(seed, "data/synthetic-eval")));
  }
  if (!data.has_eval()) return nullptr;
  ASSIGN_OR_RETURN(Recipe recipe, RecipeFor(data, data.eval()));
  if (recipe.names.empty() && recipe.data.has_header() && !recipe.data.header() &&
      recipe.UsesNames()) {
    ASSIGN_OR_RETURN(recipe.names, TrainingNames(data));
  }
  return InFileOrder(data, OpenFiles(data, data.eval(), recipe));
}

StatusOr<std::unique_ptr<Dataset>> OpenUnlabelled(const proto::Data& data,
                                                  const std::string& path) {
  ASSIGN_OR_RETURN(const auto unlabelled, Unlabelled(data, path));
  return InFileOrder(data, OpenFiles(data, unlabelled.first, unlabelled.second));
}

StatusOr<std::unique_ptr<CarriedColumns>> OpenCarried(const proto::Data& data,
                                                      const std::string& path,
                                                      const std::vector<std::string>& columns) {
  ASSIGN_OR_RETURN(auto unlabelled, Unlabelled(data, path));
  auto& [source, recipe] = unlabelled;
  if (!recipe.IsText()) {
    return BadInput("{}: only csv, libsvm and slots data have columns of text to carry", path);
  }
  ASSIGN_OR_RETURN(FileLists files, ListFiles(source, data.format(), false));
  return CarryText(std::move(files.examples), std::move(recipe), columns);
}

}  // namespace oarlock::data
