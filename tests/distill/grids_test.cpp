#include "distill/grids.h"

#include <ATen/ATen.h>

#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test::grids {
namespace {

ModelSettings flat(ImageSize size, std::int64_t patch) {
  return {.arch = "vit", .image_size = size, .patch_size = patch};
}

/// Strides of 4, 8, 16 and 32.
ModelSettings staged(ImageSize size) {
  return {.arch = "vmamba", .image_size = size, .patch_size = 4, .width = 8, .options = {{"depths", "1,1,1,1"}}};
}

/// The size that the teacher sees, and the common grid.
std::vector<std::int64_t> meeting(const ModelSettings& student, ModelSettings teacher) {
  teacher.image_size = distill::size_for_teacher(student, teacher);
  const Grid grid = distill::common_grid(student, teacher);
  return {teacher.image_size.height, teacher.image_size.width, grid.rows, grid.columns};
}

using testing::ElementsAre;

TEST(SizeForTeacher, GivesItTheGridOfAStudentWithOneStage) {
  EXPECT_THAT(meeting(flat({32, 48}, 4), flat({224, 224}, 14)), ElementsAre(112, 168, 8, 12));
  EXPECT_THAT(meeting(flat({384, 384}, 16), flat({224, 224}, 14)), ElementsAre(336, 336, 24, 24));
}

TEST(SizeForTeacher, IsAtMostItsOwnWhereEitherHasStages) {
  EXPECT_THAT(meeting(staged({224, 224}), flat({224, 224}, 16)), ElementsAre(224, 224, 14, 14));
  EXPECT_THAT(meeting(staged({128, 512}), flat({224, 224}, 16)), ElementsAre(112, 448, 7, 28));
  EXPECT_THAT(meeting(staged({32, 32}), flat({224, 224}, 14)), ElementsAre(112, 112, 8, 8));
  EXPECT_THAT(meeting(flat({224, 224}, 16), staged({224, 224})), ElementsAre(224, 224, 7, 7));
}

TEST(SizeForTeacher, IsAlwaysItsOwnForClipAndSiglip) {
  ModelSettings clip = flat({224, 224}, 32), siglip = flat({384, 384}, 14);
  clip.pre_norm = true;
  siglip.class_token = false;
  siglip.partial_patches = "drop";
  EXPECT_THAT(meeting(flat({224, 224}, 16), clip), ElementsAre(224, 224, 7, 7));
  EXPECT_THAT(meeting(flat({224, 224}, 16), siglip), ElementsAre(384, 384, 14, 14));
  EXPECT_THAT(meeting(staged({224, 224}), siglip), ElementsAre(384, 384, 27, 27));
}

TEST(TokenGrid, IsFoundWhicheverWayEachSideIsRounded) {
  EXPECT_EQ(distill::token_grid(staged({34, 83}), 6), (Grid{2, 3}));
  EXPECT_EQ(distill::token_grid(staged({34, 83}), 2), (Grid{1, 2}));
  EXPECT_EQ(distill::token_grid(staged({33, 40}), 2), (Grid{1, 2}));
  EXPECT_EQ(distill::token_grid(staged({40, 33}), 2), (Grid{2, 1}));
  EXPECT_THAT(error_of([] { distill::token_grid(staged({64, 64}), 9); }), says("gives 9 tokens", "stride of 32"));
}

TEST(ResizeTokens, AgreesWithLibTorchsResizingAndItsGradient) {
  for (const auto& [from, to] : {std::pair<Grid, Grid>{{2, 3}, {5, 6}},
                                 {{7, 6}, {3, 2}},
                                 {{1, 1}, {4, 4}},
                                 {{4, 3}, {4, 7}},
                                 {{3, 5}, {1, 1}}}) {
    const at::Tensor tokens = chirp({2, from.tokens(), 5}, 1).requires_grad_(),
                     other = tokens.detach().requires_grad_();
    const at::Tensor planes = other.mT().unflatten(2, {from.rows, from.columns}).contiguous();
    const at::Tensor expected = at::_upsample_bilinear2d_aa(planes, {to.rows, to.columns}, false).flatten(2).mT();
    const at::Tensor resized = distill::resize_tokens(tokens, from, to), grad = chirp({2, to.tokens(), 5}, 2);
    EXPECT_TRUE(is_near(resized, expected, 1e-5));
    resized.backward(grad);
    expected.backward(grad);
    EXPECT_TRUE(is_near(tokens.grad(), other.grad(), 1e-5));
  }
}

TEST(EnlargeMasks, HidesThePatchesWhoseCentresLieInAMaskedCell) {
  const at::Tensor masks = at::tensor({1, 0, 0, 0, 0, 1}).view({1, 6}).to(at::kBool);
  const at::Tensor expected =
      at::tensor({1, 0, 0, 0, /**/ 1, 0, 0, 0, /**/ 0, 0, 0, 1, /**/ 0, 0, 0, 1}).view({1, 16}).to(at::kBool);
  EXPECT_TRUE(distill::enlarge_masks(masks, {2, 3}, {4, 4}).equal(expected));
}

}  // namespace
}  // namespace keel::test::grids
