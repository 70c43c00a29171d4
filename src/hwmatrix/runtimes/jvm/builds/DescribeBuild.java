import java.io.File;
import java.util.Map;
import java.util.Properties;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.transform.TransformerFactory;
import javax.xml.transform.dom.DOMSource;
import javax.xml.transform.stream.StreamResult;
import org.apache.maven.eventspy.AbstractEventSpy;
import org.apache.maven.execution.ExecutionEvent;
import org.apache.maven.execution.MavenSession;
import org.apache.maven.model.Dependency;
import org.apache.maven.model.Plugin;
import org.apache.maven.model.PluginExecution;
import org.apache.maven.project.DefaultDependencyResolutionRequest;
import org.apache.maven.project.DependencyResolutionException;
import org.apache.maven.project.MavenProject;
import org.apache.maven.project.ProjectDependenciesResolver;
import org.codehaus.plexus.util.xml.Xpp3Dom;
import org.eclipse.aether.artifact.Artifact;
import org.eclipse.aether.graph.DependencyNode;
import org.w3c.dom.Element;

/**
 * A Maven extension that writes out each module's class path and effective settings. It then ends Maven before any
 * plugin has run, so nothing in the project is changed.
 */
public class DescribeBuild extends AbstractEventSpy {
    private MavenSession session;

    @Override
    public void onEvent(Object event) {
        if (!(event instanceof ExecutionEvent) || ((ExecutionEvent) event).getType() != ExecutionEvent.Type.SessionStarted) {
            return;
        }
        session = ((ExecutionEvent) event).getSession();
        try {
            Element build = DocumentBuilderFactory.newInstance().newDocumentBuilder().newDocument().createElement("build");
            build.setAttribute("jdk", System.getProperty("java.specification.version"));
            build.setAttribute("repository", session.getLocalRepository().getBasedir());
            addProperties(build, "userProperty", session.getUserProperties());
            for (MavenProject project : session.getProjects()) {
                describe(add(build, "module"), project);
            }
            StreamResult file = new StreamResult(new File(System.getenv("HWMATRIX_DESCRIPTION"), "build.xml").getPath());
            TransformerFactory.newInstance().newTransformer().transform(new DOMSource(build), file);
            System.exit(0);
        } catch (Exception | LinkageError error) {
            System.out.println("[ERROR] " + error);
            System.exit(1);
        }
    }

    @SuppressWarnings("deprecation")
    private void describe(Element module, MavenProject project) throws Exception {
        module.setAttribute("group", project.getGroupId());
        module.setAttribute("artifact", project.getArtifactId());
        module.setAttribute("packaging", project.getPackaging());
        module.setAttribute("folder", project.getBasedir().getPath());
        module.setAttribute("output", project.getBuild().getDirectory());
        module.setAttribute("finalName", project.getBuild().getFinalName());
        module.setAttribute("classes", project.getBuild().getOutputDirectory());
        module.setAttribute("testClasses", project.getBuild().getTestOutputDirectory());
        module.setAttribute("testSources", project.getBuild().getTestSourceDirectory());
        addProperties(module, "property", project.getProperties());
        addPlugin(module, project.getPlugin("org.apache.maven.plugins:maven-surefire-plugin"));
        addPlugin(module, project.getPlugin("org.apache.maven.plugins:maven-jar-plugin"));

        DefaultDependencyResolutionRequest request = new DefaultDependencyResolutionRequest(project, session.getRepositorySession());
        request.setResolutionFilter((node, parents) -> node.getDependency() == null || !isModule(node.getArtifact()));
        try {
            addDependencies(module, session.getContainer().lookup(ProjectDependenciesResolver.class).resolve(request).getDependencyGraph());
        } catch (DependencyResolutionException error) {
            module.setAttribute("problem", error.getMessage());
        }
    }

    private boolean isModule(Artifact artifact) {
        return session.getProjects().stream().anyMatch(project -> project.getGroupId().equals(artifact.getGroupId())
                && project.getArtifactId().equals(artifact.getArtifactId())
                && project.getVersion().equals(artifact.getBaseVersion()));
    }

    /** Adds the dependencies in class-path order. Those that are modules of this build have no file. */
    private void addDependencies(Element module, DependencyNode parent) {
        for (DependencyNode node : parent.getChildren()) {
            Artifact artifact = node.getArtifact();
            Element dependency = add(module, "dependency");
            dependency.setAttribute("group", artifact.getGroupId());
            dependency.setAttribute("artifact", artifact.getArtifactId());
            dependency.setAttribute("version", artifact.getVersion());
            dependency.setAttribute("classifier", artifact.getClassifier());
            dependency.setAttribute("extension", artifact.getExtension());
            dependency.setAttribute("file", isModule(artifact) ? "" : artifact.getFile().getPath());
            addDependencies(module, node);
        }
    }

    private static void addPlugin(Element module, Plugin plugin) {
        if (plugin == null) {
            return;
        }
        Element element = add(module, plugin.getArtifactId());
        element.setAttribute("version", String.valueOf(plugin.getVersion()));
        for (Dependency each : plugin.getDependencies()) {
            add(element, "uses").setTextContent(each.getGroupId() + ":" + each.getArtifactId() + ":" + each.getVersion());
        }
        for (PluginExecution each : plugin.getExecutions()) {
            Element execution = add(element, "execution");
            execution.setAttribute("id", each.getId());
            execution.setAttribute("phase", each.getPhase() == null ? "test" : each.getPhase());
            execution.setAttribute("goals", String.join(" ", each.getGoals()));
            addSettings(execution, (Xpp3Dom) each.getConfiguration());
        }
    }

    private static void addSettings(Element parent, Xpp3Dom settings) {
        for (Xpp3Dom child : settings == null ? new Xpp3Dom[0] : settings.getChildren()) {
            Element setting = add(parent, "setting");
            setting.setAttribute("name", child.getName());
            setting.setAttribute("value", child.getValue() == null ? "" : child.getValue());
            addSettings(setting, child);
        }
    }

    private static void addProperties(Element parent, String tag, Properties properties) {
        for (Map.Entry<Object, Object> entry : properties.entrySet()) {
            Element property = add(parent, tag);
            property.setAttribute("name", String.valueOf(entry.getKey()));
            property.setAttribute("value", String.valueOf(entry.getValue()));
        }
    }

    private static Element add(Element parent, String tag) {
        return (Element) parent.appendChild(parent.getOwnerDocument().createElement(tag));
    }
}
