// Float32 products so small or narrow that a BLAS spends a large share of its time on dispatch, on
// copying the left operand and on clearing the result.
#pragma once

#include <span>

#include "../product.h"

namespace clstance::cpu {

// Shares all the products among the threads at once. A result does not depend on their number.
void narrow_products(std::span<const Product> products);

}  // namespace clstance::cpu
