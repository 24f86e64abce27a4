#include "checkpoint/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bitset>
#include <tuple>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/json_scan.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

// Builds one tensor from the events inside its entry, which is an object or an array of the same fields.
class TensorEntryParser {
 public:
  explicit TensorEntryParser(const JsonEvent& start) : is_array_(start.kind == Kind::array) {
    if (start.key.size() > limits::kTensorNameSize) {
      fail(ErrorClass::limit, "the tensor name {} is longer than {} bytes", quote(start.key),
           limits::kTensorNameSize);
    }
    tensor_.name = start.key;
    if (!is_array_ && start.kind != Kind::object) refuse("is not a JSON object");
  }

  void add(const JsonEvent& event) {
    if (event.kind == Kind::end) return;
    if (event.depth == 2) {
      start_field(event);
    } else if (field_ != kUnknown) {
      add_number(event);
    }
  }

  TensorEntry finish() {
    for (std::size_t field = 0; field < kFields.size(); ++field) {
      if (!seen_[field]) refuse(fmt::format("has no {}", kFields[field]));
    }
    if (offsets_.size() != 2) refuse("needs exactly two data_offsets");
    if (offsets_[0] > offsets_[1]) refuse("has reversed data_offsets");
    tensor_.offset = offsets_[0];
    tensor_.size = offsets_[1] - offsets_[0];
    return std::move(tensor_);
  }

 private:
  using Kind = JsonEvent::Kind;
  static constexpr std::array<std::string_view, 3> kFields = {"dtype", "shape", "data_offsets"};
  static constexpr std::size_t kDtype = 0, kShape = 1, kUnknown = kFields.size();

  [[noreturn]] void refuse(std::string_view fault,
                           ErrorClass error_class = ErrorClass::bad_checkpoint) const {
    fail(error_class, "tensor {} {}", quote(tensor_.name), fault);
  }

  void start_field(const JsonEvent& event) {
    field_ = is_array_ ? seen_.count() : std::ranges::find(kFields, event.key) - kFields.begin();
    if (field_ == kUnknown) {
      if (is_array_) refuse("is a list of more than three fields");
      return;
    }
    if (seen_[field_]) refuse(fmt::format("has its {} twice", kFields[field_]));
    seen_[field_] = true;
    if (event.kind != (field_ == kDtype ? Kind::string : Kind::array)) {
      refuse(fmt::format("has the wrong type of JSON value for its {}", kFields[field_]));
    }
    if (field_ == kDtype) tensor_.dtype = event.text;
  }

  void add_number(const JsonEvent& event) {
    if (event.kind != Kind::whole_number) {
      refuse(fmt::format("has something other than a whole number in its {}", kFields[field_]));
    }
    std::vector<std::uint64_t>& numbers = field_ == kShape ? tensor_.shape : offsets_;
    if (numbers.size() == limits::kDimensions) {
      refuse(fmt::format("has more than {} numbers in its {}", numbers.size(), kFields[field_]),
             ErrorClass::limit);
    }
    numbers.push_back(event.number);
  }

  TensorEntry tensor_;
  bool is_array_;
  std::bitset<kFields.size()> seen_;
  std::size_t field_ = kUnknown;
  std::vector<std::uint64_t> offsets_;
};

std::vector<TensorEntry> parse_tensor_entries(ByteView json) {
  using Kind = JsonEvent::Kind;
  std::vector<TensorEntry> tensors;
  std::optional<TensorEntryParser> entry;  // empty inside the metadata
  bool has_metadata = false;
  scan_json(json, [&](const JsonEvent& event) {
    if (event.depth == 0) {
      if (event.kind != Kind::object && event.kind != Kind::end) {
        fail(ErrorClass::bad_checkpoint, "its header is not a JSON object");
      }
    } else if (event.depth > 1) {
      if (entry) {
        entry->add(event);
      } else if (event.kind != Kind::string) {
        fail(ErrorClass::bad_checkpoint, "the metadata value {} is not a string", quote(event.key));
      }
    } else if (event.kind == Kind::end) {
      if (entry) tensors.push_back(entry->finish());
      entry.reset();
    } else if (event.key == kSafetensorsMetadataKey) {
      if (std::exchange(has_metadata, true)) fail(ErrorClass::bad_checkpoint, "it has __metadata__ twice");
      if (event.kind != Kind::object && event.kind != Kind::null) {
        fail(ErrorClass::bad_checkpoint, "its __metadata__ is not a JSON object");
      }
    } else {
      if (tensors.size() == limits::kTensors)
        fail(ErrorClass::limit, "it has more than {} tensors", tensors.size());
      entry.emplace(event);
    }
  });
  return tensors;
}

// The reference reader lets a later entry replace an earlier one.
void keep_last_of_each_name(std::vector<TensorEntry>& tensors) {
  std::ranges::reverse(tensors);
  std::ranges::stable_sort(tensors, {}, &TensorEntry::name);
  const auto same_name = [](const TensorEntry& a, const TensorEntry& b) { return a.name == b.name; };
  tensors.erase(std::unique(tensors.begin(), tensors.end(), same_name), tensors.end());
}

void check_tiling(const std::vector<TensorEntry>& by_offset, std::uint64_t data_size) {
  std::uint64_t end = 0;
  for (const TensorEntry& tensor : by_offset) {
    if (tensor.offset != end) {
      fail(ErrorClass::bad_checkpoint, "tensor {} {}: it starts at {}, but the data before it ends at {}",
           quote(tensor.name), tensor.offset < end ? "overlaps another" : "follows a hole", tensor.offset,
           end);
    }
    end += tensor.size;
    if (end > data_size) {
      fail(ErrorClass::bad_checkpoint,
           "it is cut short: tensor {} ends at {}, but there are {} bytes of data", quote(tensor.name), end,
           data_size);
    }
  }
  if (end != data_size) fail(ErrorClass::bad_checkpoint, "{} bytes follow its last tensor", data_size - end);
}

std::string metadata_member(const std::map<std::string, std::string>& metadata) {
  std::vector<std::string> members;
  for (const auto& [key, value] : metadata) members.push_back(json_string(key) + ':' + json_string(value));
  return fmt::format(R"("{}":{{{}}})", kSafetensorsMetadataKey, fmt::join(members, ","));
}

std::string tensor_member(const TensorEntry& tensor) {
  if (tensor.name == kSafetensorsMetadataKey) {
    fail(ErrorClass::usage, "safetensors reserves the name {}; rename that tensor", tensor.name);
  }
  return fmt::format(R"({}:{{"dtype":{},"shape":[{}],"data_offsets":[{},{}]}})", json_string(tensor.name),
                     json_string(tensor.dtype), fmt::join(tensor.shape, ","), tensor.offset,
                     tensor.offset + tensor.size);
}

unsigned dtype_bits(const TensorEntry& tensor) {
  const Dtype* dtype = find_dtype(tensor.dtype);
  return dtype != nullptr ? dtype->bits : 0;
}

}  // namespace

std::uint64_t safetensors_header_size(ByteView start, std::uint64_t file_size) {
  if (std::min<std::uint64_t>(start.size(), file_size) < kSafetensorsLengthSize) {
    fail(ErrorClass::bad_checkpoint, "it is cut short: {} bytes cannot hold a header", file_size);
  }
  const auto length = load_le<std::uint64_t>(start.data());
  if (length > file_size - kSafetensorsLengthSize) {
    if (text_of(start).starts_with("version ")) {
      fail(ErrorClass::bad_checkpoint, "it looks like a Git LFS pointer, which `git lfs pull` would fill in");
    }
    fail(ErrorClass::bad_checkpoint,
         "it is cut short, or in another format: its header claims {} bytes, but the file has {}", length,
         file_size);
  }
  if (length == 0) fail(ErrorClass::bad_checkpoint, "its header is empty");
  if (length > limits::kSafetensorsHeaderSize) {
    fail(ErrorClass::limit, "its header is larger than the limit of {} bytes",
         limits::kSafetensorsHeaderSize);
  }
  return kSafetensorsLengthSize + length;
}

std::vector<TensorEntry> parse_safetensors_header(ByteView start, std::uint64_t file_size) {
  const std::uint64_t header_size = safetensors_header_size(start, file_size);
  if (header_size > start.size()) fail(ErrorClass::bad_checkpoint, "its header is cut short");
  std::vector<TensorEntry> tensors =
      parse_tensor_entries(start.first(header_size).subspan(kSafetensorsLengthSize));
  keep_last_of_each_name(tensors);
  std::ranges::sort(tensors, {}, [](const TensorEntry& t) { return std::tie(t.offset, t.size, t.name); });
  check_tiling(tensors, file_size - header_size);
  try {
    for (const TensorEntry& tensor : tensors) check_tensor(tensor);
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::limit) throw;
    throw error.with_class(ErrorClass::bad_checkpoint);
  }
  return tensors;
}

std::vector<TensorEntry> read_safetensors_header(const fs::path& path) {
  const File file = File::open(path);
  const std::uint64_t size = file.status().size;
  try {
    Bytes header(std::min<std::uint64_t>(size, kSafetensorsLengthSize));
    file.read_at(0, header);
    header.resize(safetensors_header_size(header, size));
    file.read_at(0, header);
    return parse_safetensors_header(header, size);
  } catch (const Error& error) {
    fail_because(error, {}, "{} is no safetensors file: {}", quote(path.native()), error.what());
  }
}

void place_tensors(std::vector<TensorEntry>& tensors) {
  std::ranges::sort(tensors, [](const TensorEntry& a, const TensorEntry& b) {
    return a.dtype != b.dtype && dtype_bits(a) != dtype_bits(b) ? dtype_bits(a) > dtype_bits(b)
                                                                : a.name < b.name;
  });
  std::uint64_t end = 0;
  for (TensorEntry& tensor : tensors) {
    tensor.offset = end;
    end += tensor.size;
  }
}

Bytes safetensors_header(std::span<const TensorEntry> tensors,
                         const std::map<std::string, std::string>& metadata) {
  std::vector<std::string> members;
  if (!metadata.empty()) members.push_back(metadata_member(metadata));
  for (const TensorEntry& tensor : tensors) members.push_back(tensor_member(tensor));
  std::string json = fmt::format("{{{}}}", fmt::join(members, ","));
  json.resize(divide_up(json.size(), 8) * 8, ' ');
  Bytes header;
  append_le<std::uint64_t>(header, json.size());
  append(header, bytes_of(json));
  return header;
}

}  // namespace pulsepack
