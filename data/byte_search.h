// Searches of text with the widest vectors that the processor has.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace oarlock::data {

int64_t CountByte(std::string_view text, char wanted);

// A bit for each byte of the text, 64 to a word, that is set at `separator`, at a double quote,
// at any byte up to a space and at 0xA0, which ends a no-break space. One more bit, which is set,
// follows them.
std::vector<uint64_t> MarkPunctuation(std::string_view text, char separator);

}  // namespace oarlock::data
