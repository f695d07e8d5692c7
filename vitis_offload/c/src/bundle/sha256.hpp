// SHA-256, from FIPS 180-4. A stock board image need not have the headers of a library for it.
#pragma once

#include <istream>
#include <string>

namespace offload {

// Of all that is left in the stream, in hex.
std::string sha256(std::istream& stream);

}  // namespace offload
