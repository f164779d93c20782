#include "llama/internals/import_table.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>
#include <utility>
#endif

namespace plateau {

#ifdef __linux__
// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers.
void* redirect_import(const void* inside, const char* symbol, void* replacement) {
  Dl_info info{};
  link_map* library = nullptr;
  if (dladdr1(inside, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0) return nullptr;
  const auto entry = [&](Elf64_Sxword tag) {
    const Elf64_Dyn* found = library->l_ld;
    while (found->d_tag != tag && found->d_tag != DT_NULL) ++found;
    return found->d_un.d_val;
  };
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(entry(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(entry(DT_STRTAB));
  const std::span imports(reinterpret_cast<const Elf64_Rela*>(entry(DT_JMPREL)),
                          entry(DT_PLTRELSZ) / sizeof(Elf64_Rela));
  for (const Elf64_Rela& import : imports) {
    if (std::strcmp(names + symbols[ELF64_R_SYM(import.r_info)].st_name, symbol) != 0) continue;
    const uintptr_t slot = library->l_addr + import.r_offset;
    // The loader may have made the table read-only.
    void* page = reinterpret_cast<void*>(slot - slot % getpagesize());
    if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return nullptr;
    return std::exchange(*reinterpret_cast<void**>(slot), replacement);
  }
  return nullptr;
}
// NOLINTEND(performance-no-int-to-ptr)
#else
void* redirect_import(const void* /*inside*/, const char* /*symbol*/, void* /*replacement*/) {
  return nullptr;
}
#endif

}  // namespace plateau
