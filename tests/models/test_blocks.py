import pytest
import torch
from torch.nn import functional
from torchvision.ops import deform_conv2d

from shipdet.models.blocks.akconv import AKConv
from shipdet.models.blocks.attention import SelfAttention
from shipdet.models.blocks.oriented_conv import OrientedDeformableConv
from shipdet.models.blocks.pconv import PConv
from shipdet.models.blocks.pfaam import PfAAM
from shipdet.models.blocks.pooling import SPPF
from shipdet.models.blocks.repghost import RepGhost
from shipdet.models.heads.rcnn import make_box_masks


@pytest.fixture(autouse=True)
def set_random_seed():
    torch.manual_seed(0)


def test_pconv_changes_only_the_first_quarter_of_the_channels():
    x = torch.randn(2, 16, 5, 7)
    y = PConv(16)(x)
    assert torch.equal(y[:, 4:], x[:, 4:])
    assert not torch.isclose(y[:, :4], x[:, :4]).any()


def test_pfaam_matches_published_equations():
    x = torch.tensor([[[[1.0, 3.0]], [[5.0, -1.0]], [[0.0, 1.0]]]])  # pixel means 2 and 1; channel means 2, 2 and 0.5
    gate = torch.tensor([[[[4.0, 2.0]], [[4.0, 2.0]], [[1.0, 0.5]]]]).sigmoid()
    torch.testing.assert_close(PfAAM()(x), x * gate)
    assert not list(PfAAM().parameters())


def test_sppf_equals_max_pools_of_size_5_9_and_13():
    block = SPPF(8, 8).eval()
    x = torch.randn(1, 8, 20, 15)
    reduced = block.reduce(x)
    pools = [functional.max_pool2d(reduced, kernel_size, 1, kernel_size // 2) for kernel_size in (5, 9, 13)]
    torch.testing.assert_close(block(x), block.merge(torch.cat([reduced, *pools], dim=1)))


@pytest.mark.parametrize("relu", [True, False])
def test_repghost_fuses_exactly_into_one_depthwise_convolution(relu):
    block = RepGhost(6, 8, relu).double().eval()
    x = torch.randn(2, 6, 9, 9).double()
    for value in block.state_dict().values():
        if value.ndim == 1:
            value.uniform_(0.3, 2)
    expected = block(x)
    block.fuse()
    torch.testing.assert_close(block(x), expected, atol=1e-12, rtol=0)
    assert block.identity is None
    assert not block.cheap.with_norm


def test_akconv_samples_base_grid_plus_offsets():
    block, x = AKConv(1, 1, points=3, stride=2), torch.arange(48.0).view(1, 1, 6, 8)  # value = 8 × row + column
    block.pointwise = torch.nn.Identity()
    block.offsets.bias.data = torch.tensor([0, 0, 0.5, 0, 0.25, 0])
    samples = block(x)
    origin = x[0, 0, ::2, ::2]
    torch.testing.assert_close(samples[0, :, :2, :3], torch.stack([origin, origin + 1.25, origin + 12])[:, :2, :3])
    assert samples[0, 1, 0, 3].item() == pytest.approx(7)  # border padding beyond the last column
    samples.sum().backward()
    assert block.offsets.bias.grad.abs().min() > 0


def test_oriented_conv_equals_deformable_conv_with_rotated_and_scaled_grid():
    block = OrientedDeformableConv(4).eval()
    x = torch.randn(1, 4, 15, 15)
    block.pose.bias.data = torch.tensor([torch.pi / 2, (torch.tensor(2.0).log() / 1.4).atanh(), 0])
    # With a 90° rotation and a scale of 2, kernel point (row, column) samples (2 × column, -row).
    displacements = [(2 * column - row, -row - column) for row in (-1, 0, 1) for column in (-1, 0, 1)]
    offsets = torch.tensor(displacements).float().view(1, 18, 1, 1).expand(-1, -1, 15, 15)
    convolved = deform_conv2d(x, offsets, block.pointwise.conv.weight.view(4, 4, 3, 3), padding=(1, 1))
    expected = x + functional.silu(block.pointwise.norm(convolved))
    torch.testing.assert_close(block(x)[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-4, rtol=0)


def test_self_attention_matches_scaled_dot_product_attention():
    block = SelfAttention(128).eval()
    x = 5 * torch.randn(2, 128, 3, 4)
    heads = (projection(x).view(2, 2, -1, 12).mT for projection in (block.queries, block.keys, block.values))
    attended = functional.scaled_dot_product_attention(*heads).mT.reshape(x.shape)
    torch.testing.assert_close(block(x), block.project(attended + block.position(block.values(x))), atol=1e-4, rtol=0)


def test_box_mask_contains_pixels_with_centers_inside_box():
    (mask,) = make_box_masks(torch.tensor([[1.0, 0.2, 3.4, 2.0]]), (5, 3))
    assert mask.tolist() == [[0, 1, 1, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 0]]
