// Extends an audit to the earlier chains that a mirror keeps.
#pragma once

#include "verify/audit.h"

namespace pulsepack {

// The report of an audit that has run, with what it then finds in the kept chains. The audit is spent.
Verified report_with_kept_chains(Audit& audit, const std::optional<PublicKey>& trust);

}  // namespace pulsepack
