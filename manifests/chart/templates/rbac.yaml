{{ include "podfence.account" (list . "podfence" "agent") }}
