#pragma once

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "runtime/errors.h"

namespace opscope::remote {

class Sha256 {
 public:
  Sha256() {
    if (!state_ || EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) != 1)
      throw Error(ErrorCode::kSystem, "OpenSSL has no SHA-256");
  }

  Sha256& add(std::string_view bytes) {
    EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size());
    return *this;
  }

  std::string finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(state_.get(), digest.data(), nullptr);
    std::string text;
    for (const unsigned char byte : digest) text += strf("{:02x}", byte);
    return text;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace opscope::remote
