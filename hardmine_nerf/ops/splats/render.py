from hardmine_nerf.ops.splats.reference import render_splats as render_splats
