// Redirects the calls that a loaded library makes through its import table (ELF's procedure linkage table).
// No file changes, and no other library's calls do.
#pragma once

namespace plateau {

// `inside` is any address in the library, whose symbols must all be bound. Gives the function that it called
// before. Gives null, and changes nothing, if the library has no such import or is not ELF.
[[nodiscard]] void* redirect_import(const void* inside, const char* symbol, void* replacement);

}  // namespace plateau
