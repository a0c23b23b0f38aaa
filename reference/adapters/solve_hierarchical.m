% The hierarchical problem in Octave, by accelerated proximal gradient with restarts.
%
%   c2s-cvx crosscheck --command 'octave-cli reference/adapters/solve_hierarchical.m {problem} {answer}'

files = argv();
problem = load(files{1});
X = problem.X;
[n, d] = size(X);
in_attribute = sparse(1:n, double(problem.attribute_index) + 1, 1);
in_task = sparse(1:n, double(problem.task_index) + 1, 1);

% The unknown is W = [theta, P, U]. Each row of `members` marks the three columns that a row of X uses.
members = [ones(n, 1), in_attribute, in_task];
attributes = 1 + (1:columns(in_attribute));
tasks = attributes(end) + (1:columns(in_task));
step = 1 / max(6 * norm(X)^2, realmin);
thresholds = step * problem.lambdas;
shrink = @(Z, norms, threshold) Z .* (max(norms - threshold, 0) ./ max(norms, realmin));

W = ahead = zeros(d, columns(members));
momentum = 1;
for iteration = 1:200000
  residual = sum(X .* (members * ahead'), 2) - problem.y;
  Z = ahead - 2 * step * (X .* residual)' * members;
  previous = W;
  W = [shrink(Z(:, 1), abs(Z(:, 1)), thresholds(1)), ...
       shrink(Z(:, attributes), sqrt(sumsq(Z(:, attributes), 2)), thresholds(2)), ...
       shrink(Z(:, tasks), sqrt(sumsq(Z(:, tasks), 1)), thresholds(3))];
  if norm(W - ahead, 'fro') <= 1e-11 * norm(W, 'fro')
    break
  end
  if (ahead(:) - W(:))' * (W(:) - previous(:)) > 0
    momentum = 0;
  end
  momentum += 1;
  ahead = W + (momentum - 1) / (momentum + 2) * (W - previous);
end

theta = W(:, 1);
P = W(:, attributes);
U = W(:, tasks);
save('-v7', files{2}, 'theta', 'P', 'U');
