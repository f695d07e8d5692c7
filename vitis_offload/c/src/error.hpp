// Inside the library a failure is an exception. api.cpp turns it into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>

#include "offload.h"

namespace offload {

struct Error : std::runtime_error {
  Error(offload_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  offload_status status;
};

template <typename... Parts>
[[noreturn]] void fail(offload_status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(status, message.str());
}

}  // namespace offload
