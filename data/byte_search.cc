#include "data/byte_search.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/byte_search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace oarlock::data::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kWordBits = 64;
using Tag = hn::CappedTag<uint8_t, kWordBits>;

int64_t Count(const uint8_t* text, size_t size, uint8_t wanted) {
  const Tag tag;
  int64_t count = 0;
  size_t at = 0;
  for (; at + hn::Lanes(tag) <= size; at += hn::Lanes(tag)) {
    count += hn::CountTrue(tag, hn::Eq(hn::LoadU(tag, text + at), hn::Set(tag, wanted)));
  }
  return count + std::count(text + at, text + size, wanted);
}

void Mark(const uint8_t* text, size_t count, uint8_t separator, uint64_t* words) {
  const Tag tag;
  for (size_t i = 0; i < count; ++i, text += kWordBits) {
    uint64_t word = 0;
    for (size_t lane = 0; lane < kWordBits; lane += hn::Lanes(tag)) {
      const auto bytes = hn::LoadU(tag, text + lane);
      const auto is = [&](uint8_t letter) HWY_ATTR { return hn::Eq(bytes, hn::Set(tag, letter)); };
      const auto marks = hn::Or(hn::Or(is(separator), is('"')),
                                hn::Or(is(0xa0), hn::Lt(bytes, hn::Set(tag, ' ' + 1))));
      uint64_t bits = 0;
      hn::StoreMaskBits(tag, marks, reinterpret_cast<uint8_t*>(&bits));
      word |= bits << lane;
    }
    words[i] = word;
  }
}

}  // namespace oarlock::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::data {

HWY_EXPORT(Count);
HWY_EXPORT(Mark);

int64_t CountByte(std::string_view text, char wanted) {
  return HWY_DYNAMIC_DISPATCH(Count)(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
                                     wanted);
}

std::vector<uint64_t> MarkPunctuation(std::string_view text, char separator) {
  // Its padding of zeros gives the bit after the end.
  std::array<uint8_t, 64> tail{};
  const size_t whole = text.size() / tail.size();
  std::ranges::copy(text.substr(whole * tail.size()), tail.begin());
  std::vector<uint64_t> words(whole + 1);
  const auto mark = HWY_DYNAMIC_DISPATCH(Mark);
  mark(reinterpret_cast<const uint8_t*>(text.data()), whole, separator, words.data());
  mark(tail.data(), 1, separator, &words.back());
  return words;
}

}  // namespace oarlock::data
#endif
